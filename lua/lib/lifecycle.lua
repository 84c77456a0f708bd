-- A run from creation to removal.
--
-- tag:<tag>  sorted set of runs by creation stamp      logs:<id>  list of log lines

-- `r` holds the id, the workflow and the options of a start; it becomes the run's record.
-- A run whose id a removed run had gets an `incarnation`, which goes into its idempotency keys and the ids of
-- its children. So to replace an ended run, purge it and then create the new one.
function lifecycle.create(r, input)
  r.incarnation = not r.hidden and lifecycle.incarnation(r.id) or nil
  if r.incarnation then format.upgrade() end -- a worker of format 1 would give it the earlier run's keys
  r.stamp, r.created, r.version, r.generation = clock.stamp(), clock.now, r.version or 0, 1
  r.seq, r.passes, r.entries, r.bytes = 0, 0, 0, 0
  if r.delay then r.start_at, r.delay = clock.now + r.delay, nil end
  if r.start_at and r.start_at <= clock.now then r.start_at = nil end
  if r.version > 0 then r.began = clock.now end
  runs.add(r)
  call('HSET', P .. 'data:' .. r.id, 'input', input)
  if r.tags then
    for _, tag in ipairs(r.tags) do call('ZADD', P .. 'tag:' .. tag, r.stamp, r.id) end
  end
  if r.wall then timers.set('b|' .. r.id, r.created + r.wall) end
  if r.start_at then timers.set('t|' .. r.id, r.start_at) else ready.add(r) end
  return r
end

function fire.t(id)
  local r = runs.get(id)
  if r and r.start_at then
    r.start_at = nil
    runs.touch(r)
    ready.add(r)
  end
end

-- Fixes the version at a generation's first claim. The definition fills in what the start left open.
function lifecycle.begin_generation(r, version)
  r.version, r.began = version, clock.now
  local definition = registry.get(r.workflow) or {}
  if not r.hidden then r.retention = definition.retention end
  local budget = r.generation == 1 and definition.budget
  if budget then
    r.max_children = r.max_children or budget.max_children
    r.depth = budget.depth and math.min(budget.depth, r.depth or budget.depth) or r.depth
    if budget.wall and r.wall == nil then
      r.wall = budget.wall
      timers.set('b|' .. r.id, r.created + r.wall)
    end
  end
  if r.wall and r.created + r.wall <= clock.now then r.paused = 'budget-pause' end
end

function lifecycle.pause(r, reason, problem)
  r.paused = reason
  if problem then call('HSET', P .. 'data:' .. r.id, 'error', problem) end
  ready.remove(r)
  if not r.owner then owners.release(r) end
  owners.wake_for_record(r)
end

function lifecycle.resume(r)
  if r.paused == 'code-error' then call('HDEL', P .. 'data:' .. r.id, 'error') end
  if r.paused == 'budget-pause' then
    r.wall = false
    timers.clear('b|' .. r.id)
  end
  r.paused = nil
  -- The budget may have run out during a pause of another kind.
  if r.wall then timers.set('b|' .. r.id, r.created + r.wall) end
  if r.wall and r.created + r.wall <= clock.now and not r.cancel then r.paused = 'budget-pause' end
  owners.wake_for_record(r)
end

function fire.b(id)
  local r = runs.get(id)
  if r and not (r.ended or r.paused or r.cancel) then lifecycle.pause(r, 'budget-pause') end
end

local function end_generation(r)
  owners.release(r)
  ready.remove(r)
  r.groups, r.crashes, r.suspect, r.failing = nil, nil, nil, nil
end

local function drop_reserved(r, purpose)
  local tokens = call('SRANDMEMBER', P .. 'reserved:' .. r.id, 200)
  for _, token in ipairs(tokens) do
    if select(2, unpair(token:sub(3))):sub(1, #purpose) == purpose then signals.drop(token) end
  end
  work.left = work.left - #tokens / 2
  return #tokens < 200
end

-- `cut` is where `retry` would cut the journal. A failure without one is the engine's, and leaves the
-- children alone.
function lifecycle.finish(r, status, text, cut)
  call('HSET', P .. 'data:' .. r.id, status == 'completed' and 'output' or 'error', text)
  if r.paused and status == 'completed' then call('HDEL', P .. 'data:' .. r.id, 'error') end
  if r.start_at then
    timers.clear('t|' .. r.id)
    r.delayed_to = r.start_at -- for a retry
  end
  if r.wall then timers.clear('b|' .. r.id) end
  r.ended, r.cut, r.paused, r.start_at = status, cut, nil, nil
  runs.touch(r)
  end_generation(r)
  waits.close(r, r.generation)
  if r.children and status ~= 'completed' and cut then children.cancel_all(r) end
  if r.parent then children.ended(r) end
  if r.scheduled then timers.job('k|' .. r.workflow) end
  local retention = r.retention
  if retention == nil then retention = config.retention end
  if retention then timers.expire('r|' .. r.id, clock.now + retention) end
end

-- A run that has executed nothing has nothing to clean up, and ends at once.
function lifecycle.cancel(r, reason, force)
  if force or r.passes == 0 then
    local cut = r.cancel and r.cancel.n or r.seq + 1
    return lifecycle.finish(r, 'cancelled', encode({ type = 'RunCancelledError', message = reason }), cut)
  end
  r.cancel = r.cancel or { reason = reason }
  lifecycle.resume(r)
end

function lifecycle.continue_as_new(r, input)
  end_generation(r)
  local old = r.generation
  r.generation, r.version, r.passes, r.entries, r.bytes = old + 1, 0, 0, 0, 0
  r.seen, r.began, r.cancel = nil, nil, nil
  waits.close(r, old)
  if r.children then children.cancel_all(r) end
  hooks.retire(r, old - 1)
  drop_reserved(r, 'a|')
  if not (r.closing and r.closing[digits[old - 1]]) then call('UNLINK', journal.key(r, old - 1)) end
  call('HSET', P .. 'data:' .. r.id, 'input', input)
  ready.add(r)
end

-- Removes an ended run. Returns false if there was too much for one go and it must be called again.
function lifecycle.purge(r)
  waits.close(r, r.closing and next(r.closing) or r.generation)
  if r.closing or call('EXISTS', waits.key(r)) == 1 or not hooks.retire(r, '+inf') or not drop_reserved(r, '') then
    return false
  end
  local id = r.id
  if r.watchers then runs.tell_watchers(r) end -- it may have ended in this very batch
  call('UNLINK', journal.key(r), journal.key(r, r.generation - 1), P .. 'data:' .. id, P .. 'logs:' .. id,
    P .. 'children:' .. id, P .. 'attached:' .. id, P .. 'waiters:c|' .. id)
  for _, tag in ipairs(r.tags or {}) do call('ZREM', P .. 'tag:' .. tag, id) end
  if r.parent then call('ZREM', P .. 'children:' .. r.parent, id) end
  timers.keep('r|' .. id)
  runs.remove(r)
  if not r.hidden then lifecycle.remember_removed(id) end
  return true
end

function fire.r(id)
  local r = runs.get(id)
  if not r or not r.ended then return end
  if children.wanted(r) then
    timers.expire('r|' .. id, clock.now + math.max(r.retention or config.retention or 0, 1000))
  elseif not lifecycle.purge(r) then
    timers.expire('r|' .. id, clock.now)
  end
end
