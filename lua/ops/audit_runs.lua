-- The audit's rules for runs, their indexes and their workers.
local SAMPLE, SAMPLE_BYTES = 20, 2 ^ 20

function audit.run_rules(whole, each, tools)
  local need = tools.need
  local exists = tools.exists
  local in_set = tools.in_set
  local score = tools.score

  local function need_worker(workflow, version)
    local low, high = version, version > 0 and version or '+inf'
    for _, member in ipairs(call('ZRANGE', keys.serving .. workflow, low, high, 'BYSCORE', 'LIMIT', 0, SAMPLE)) do
      if (score(keys.leases, member:match('|(.*)$')) or 0) > clock.real then return end
    end
    need(false, 'workers', 'no live worker runs ' .. workflow .. (version > 0 and ' v' .. version or ''))
  end

  -- Whether each of these can really end is left to the rules for waits.
  local function can_wake(run)
    if run.unconfirmed then return true end -- another partition has yet to answer
    local names, bytes = call('SRANDMEMBER', keys.open(run), SAMPLE), 0
    for _, name in ipairs(names) do
      local entry = journal.get(run, name)
      if entry and entry.open and not entry.due and entry.status ~= 'RUNNING' then return true end
      work.left = work.left - 0.5
      bytes = bytes + #(entry and entry.output or '')
      if bytes > SAMPLE_BYTES then return true end
    end
    return #names == SAMPLE
  end

  local function is_returning(run)
    return run.returning and score(keys.timers, TIMER.close_generation .. digits[run.returning] .. '|' .. run.id)
  end

  local function live(run)
    if run.owner then
      need(in_set(keys.owned .. run.owner, run.id), 'runs', 'a run is missing from the runs of its owner')
    end
    if run.queue then need(score(keys.ready .. run.queue, run.id), 'runs', 'a ready run is missing from its queue') end
    if run.start_at then need(score(keys.timers, TIMER.start_run .. run.id), 'runs', 'a delayed run has no timer') end
    need(
      run.owner or run.queue or run.start_at or run.paused or is_returning(run) or can_wake(run),
      'runs',
      'nothing can wake a suspended run'
    )
    need(not (run.owner and run.queue), 'runs', 'a run is both ready and owned')
    need(run.paused ~= 'code-error', 'code', 'a run of ' .. run.workflow .. ' is paused by an error in its code')
    if not run.hidden then need_worker(run.workflow, run.version) end
  end

  whole['run:'] = function(id)
    local run = runs.get(id)
    work.left = work.left - 1
    if run.real then return end -- a shadow has no input, never executes and is in no index
    need(
      run.status == runs.status(run) and call('ZSCORE', keys.runs(run.status, run.workflow), id),
      'indexes',
      'a run is not listed under its status'
    )
    for _, tag in ipairs(run.tags or {}) do
      need(score(keys.tag .. tag, id), 'indexes', 'a run is not listed under its tag')
    end
    need(call('HEXISTS', keys.data .. id, 'input') == 1, 'journals', 'a run has lost its input')
    -- Cancelling with force is the way out of a lost journal, so it must end the report.
    need(
      run.ended == 'cancelled' or call('HLEN', keys.journal(run)) == run.entries,
      'journals',
      'a journal does not hold the entries that its run recorded'
    )
    if not run.ended then return live(run) end
    need(
      call('HEXISTS', keys.data .. id, run.ended == 'completed' and 'output' or 'error') == 1,
      'journals',
      'an ended run has lost its outcome'
    )
    need(not run.owner and not run.queue, 'runs', 'an ended run is still owned or ready')
    if lifecycle.retention(run) then
      need(score(keys.expiries, TIMER.remove_run .. id), 'leftovers', 'an ended run is not due for removal')
    end
  end

  local function part(id)
    need(exists(keys.run .. id), 'leftovers', 'data remains of a run that is gone')
  end
  for _, kind in ipairs({ 'data:', 'logs:', 'children:', 'attached:', 'hooks:', 'reserved:' }) do
    whole[kind] = part
  end
  whole['holds:'] = function(id)
    if not score(keys.timers, TIMER.serve_limit .. '|' .. id) then part(id) end
  end
  function each.hooks(_, _, text)
    part(decode(text).run)
  end

  local function listed(_, id)
    need(exists(keys.run .. id), 'indexes', 'an index lists a run that is gone')
  end
  each['tag:'], each['children:'], each['attached:'] = listed, listed, listed

  each['runs:'] = function(rest, id)
    local run = runs.get(id)
    need(
      run and run.status .. ':' .. run.workflow == rest,
      'indexes',
      'a status lists a run that is gone or has another'
    )
  end

  whole['ready:'] = function(queue)
    need(in_set(keys.backlog, queue), 'runs', 'workers cannot find a queue that holds runs')
  end
  each['ready:'] = function(queue, id)
    local run = runs.get(id)
    need(run and run.queue == queue, 'runs', 'a queue holds a run that is not ready')
  end

  whole['owned:'] = function(worker)
    need(
      exists(keys.worker .. worker) or score(keys.timers, TIMER.take_over .. worker),
      'runs',
      'runs belong to a worker that is gone'
    )
  end
  each['owned:'] = function(worker, id)
    local run = runs.get(id)
    need(run and run.owner == worker, 'runs', 'a worker holds a run that it does not own')
  end

  whole['worker:'] = function(id)
    need(score(keys.leases, id), 'runs', 'a worker has no lease, so its runs would never be taken over')
    -- The count must be taken in one go, which only a short list allows.
    if call('SCARD', keys.owned .. id) > 5 * SAMPLE then return end
    local free = decode(call('HGET', keys.worker .. id, 'info')).concurrency
    for _, run_id in ipairs(call('SMEMBERS', keys.owned .. id)) do
      if (runs.get(run_id) or {}).busy then free = free - 1 end
      work.left = work.left - 1
    end
    need(workers.get(id).slots == free, 'runs', 'the free places of a worker do not match its runs')
  end
  each['serving:'] = function(_, member)
    need(exists(keys.worker .. member:match('|(.*)$')), 'leftovers', 'a worker that is gone is still offered runs')
  end
  function each.workflows(_, name)
    need_worker(name, 0)
  end

  local jobs =
    { ['orphans:'] = TIMER.cancel_orphans, ['pending:'] = TIMER.drain_event_tasks, ['window:'] = TIMER.close_window }
  for kind, timer in pairs(jobs) do
    whole[kind] = function(rest)
      need(score(keys.timers, timer .. rest), 'waits', 'unfinished work has no timer')
    end
  end
end
