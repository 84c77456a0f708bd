-- A run from its creation to its end. purge.lua removes it.
--
-- tag:<tag>  sorted set of runs by creation stamp      logs:<id>  list of log lines

-- `run` holds the id, the workflow and the options of a start; it becomes the run's record.
-- A run whose id a removed run had gets an `incarnation`, which goes into its idempotency keys and the ids of
-- its children. So to replace an ended run, purge it and then create the new one.
function lifecycle.create(run, input)
  run.incarnation = not run.hidden and lifecycle.incarnation(run.id) or nil
  if run.incarnation then format.upgrade() end -- a worker of format 1 would give it the earlier run's keys
  if run.inherit_tags then format.upgrade() end -- a worker of format 1 would start its children without them
  if run.metadata and not stamped.upgraded then format.upgrade() end -- nor would it pass this on to steps
  run.stamp = clock.run_stamp()
  run.created = clock.now
  run.version = run.version or 0
  run.generation = 1
  run.seq, run.passes, run.entries, run.bytes = 0, 0, 0, 0
  if run.delay then
    run.start_at, run.delay = clock.now + run.delay, nil
  end
  if run.start_at and run.start_at <= clock.now then run.start_at = nil end
  if run.version > 0 then run.began = clock.now end
  runs.add(run)
  runs.put(run, 'input', input)
  if run.tags then
    for _, tag in ipairs(run.tags) do
      call('ZADD', keys.tag .. tag, run.stamp, run.id)
    end
  end
  if run.wall then timers.set(TIMER.end_budget .. run.id, run.created + run.wall) end
  if run.start_at then
    timers.set(TIMER.start_run .. run.id, run.start_at)
  else
    ready.add(run)
  end
  return run
end

function fire.start_run(id)
  local run = runs.get(id)
  if run and run.start_at then
    run.start_at = nil
    runs.touch(run)
    ready.add(run)
  end
end

-- Fixes the version at a generation's first claim. The definition fills in what the start left open.
function lifecycle.begin_generation(run, version)
  run.version, run.began = version, clock.now
  local definition = registry.get(run.workflow) or {}
  if not run.hidden then run.retention = definition.retention end
  local budget = run.generation == 1 and definition.budget
  if budget then
    run.max_children = run.max_children or budget.max_children
    run.depth = budget.depth and math.min(budget.depth, run.depth or budget.depth) or run.depth
    if budget.wall and run.wall == nil then
      run.wall = budget.wall
      timers.set(TIMER.end_budget .. run.id, run.created + run.wall)
    end
  end
  if run.wall and run.created + run.wall <= clock.now then run.paused = 'budget-pause' end
end

function lifecycle.pause(run, reason, problem)
  run.paused = reason
  if problem then call('HSET', keys.data .. run.id, 'error', problem) end
  ready.remove(run)
  if not run.owner then owners.release(run) end
  owners.wake_for_record(run)
end

function lifecycle.resume(run)
  if run.paused == 'code-error' then call('HDEL', keys.data .. run.id, 'error') end
  if run.paused == 'budget-pause' then
    run.wall = false
    timers.clear(TIMER.end_budget .. run.id)
  end
  run.paused = nil
  -- The budget may have run out during a pause of another kind.
  if run.wall then timers.set(TIMER.end_budget .. run.id, run.created + run.wall) end
  if run.wall and run.created + run.wall <= clock.now and not run.cancel then run.paused = 'budget-pause' end
  owners.wake_for_record(run)
end

function fire.end_budget(id)
  local run = runs.get(id)
  if run and not (run.ended or run.paused or run.cancel) then lifecycle.pause(run, 'budget-pause') end
end

local function end_generation(run)
  owners.release(run)
  ready.remove(run)
  run.groups, run.crashes, run.suspect, run.failing = nil, nil, nil, nil
  run.unconfirmed = nil
end

-- `cut` is where `retry` would cut the journal. A failure without one is the engine's, and leaves the
-- children alone.
function lifecycle.finish(run, status, text, cut)
  runs.put(run, status == 'completed' and 'output' or 'error', text)
  if run.paused and status == 'completed' then call('HDEL', keys.data .. run.id, 'error') end
  if run.start_at then
    timers.clear(TIMER.start_run .. run.id)
    run.delayed_to = run.start_at -- for a retry
  end
  if run.wall then timers.clear(TIMER.end_budget .. run.id) end
  run.ended = status
  run.cut = cut
  run.paused = nil
  run.start_at = nil
  runs.touch(run)
  end_generation(run)
  waits.close(run, run.generation)
  if run.children and status ~= 'completed' and cut then children.cancel_all(run) end
  if run.parent then children.ended(run) end
  if run.requested then requests.tell_callers(run, '') end
  if run.scheduled then schedules.tell_of(run) end
  if stamped.archive then archive.run_ended(run) end
  lifecycle.retain(run)
  if run.shadows then remote.tell_shadows(run, remote.UNTIL_END) end
end

-- The retention in an ended run's record: milliseconds, false for ever, or nil if no worker has begun it.
function lifecycle.retention(run)
  if run.ended ~= 'completed' and run.failed_retention ~= nil then return run.failed_retention end
  return run.retention
end

-- Sets the time at which a run that has just ended is removed.
function lifecycle.retain(run)
  if stamped.upgraded and run.ended ~= 'completed' and not run.hidden then
    run.failed_retention = (registry.get(run.workflow) or config).failed_retention
  end
  local retention = lifecycle.retention(run)
  if retention == nil then retention = config.retention end
  if retention then timers.expire(TIMER.remove_run .. run.id, clock.now + retention) end
end

-- A run that has executed nothing has nothing to clean up, and ends at once.
function lifecycle.cancel(run, reason, force)
  if force or run.passes == 0 then
    local cut = run.cancel and run.cancel.n or run.seq + 1
    local problem = '{"type":"RunCancelledError","message":' .. envelopes.words_as_json(reason) .. '}'
    return lifecycle.finish(run, 'cancelled', problem, cut)
  end
  run.cancel = run.cancel or { reason = reason }
  lifecycle.resume(run)
end

function lifecycle.drop_journal(run, generation)
  if stamped.archive and not run.real then archive.spare_journal(run, generation) end
  call('UNLINK', keys.journal(run, generation))
end

function lifecycle.continue_as_new(run, input)
  end_generation(run)
  if run.requested then requests.put_back(run) end
  if stamped.archive then archive.generation_ended(run) end
  local old = run.generation
  run.generation = old + 1
  run.version = 0
  run.passes = 0
  run.entries = 0
  run.bytes = 0
  run.seen, run.began, run.cancel = nil, nil, nil
  waits.close(run, old)
  if run.shadows then remote.tell_shadows(run, remote.GENERATION) end
  -- Until a job has given back all that the old generation held, the new one could take later messages first.
  if run.closing and run.closing[digits[old]] then
    format.upgrade() -- a worker of format 1 would finish that job and leave the run waiting
    run.returning = old
  end
  if run.children then children.cancel_all(run) end
  minted.retire(run, old - 1)
  lifecycle.drop_reserved(run, 'a|')
  if not (run.closing and run.closing[digits[old - 1]]) then lifecycle.drop_journal(run, old - 1) end
  runs.put(run, 'input', input)
  ready.add(run)
end
