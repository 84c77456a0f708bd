-- The audit's rules for runs, their indexes and their workers.
local SAMPLE, SAMPLE_BYTES = 20, 2 ^ 20

function runs.rules(whole, each, tools)
  local need, exists, in_set, score = tools.need, tools.exists, tools.in_set, tools.score

  local function need_worker(workflow, version)
    local low, high = version, version > 0 and version or '+inf'
    for _, member in ipairs(call('ZRANGE', P .. 'serving:' .. workflow, low, high, 'BYSCORE', 'LIMIT', 0, SAMPLE)) do
      if (score('leases', member:match('|(.*)$')) or 0) > clock.real then return end
    end
    need(false, 'workers', 'no live worker runs ' .. workflow .. (version > 0 and ' v' .. version or ''))
  end

  -- Whether each of these can really end is left to the rules for waits.
  local function can_wake(r)
    local names, bytes = call('SRANDMEMBER', waits.key(r), SAMPLE), 0
    for _, name in ipairs(names) do
      local e = journal.get(r, name)
      if e and e.open and not e.due and e.status ~= 'RUNNING' then return true end
      work.left = work.left - 0.5
      bytes = bytes + #(e and e.output or '')
      if bytes > SAMPLE_BYTES then return true end
    end
    return #names == SAMPLE
  end

  local function live(r)
    if r.owner then need(in_set('owned:' .. r.owner, r.id), 'runs', 'a run is missing from the runs of its owner') end
    if r.queue then need(score('ready:' .. r.queue, r.id), 'runs', 'a ready run is missing from its queue') end
    if r.start_at then need(score('timers', 't|' .. r.id), 'runs', 'a delayed run has no timer') end
    need(r.owner or r.queue or r.start_at or r.paused or can_wake(r), 'runs', 'nothing can wake a suspended run')
    need(not (r.owner and r.queue), 'runs', 'a run is both ready and owned')
    need(r.paused ~= 'code-error', 'code', 'a run of ' .. r.workflow .. ' is paused by an error in its code')
    if not r.hidden then need_worker(r.workflow, r.version) end
  end

  whole['run:'] = function(id)
    local r = runs.get(id)
    work.left = work.left - 1
    need(r.status == runs.status(r) and call('ZSCORE', runs.index(r.status, r.workflow), id), 'indexes',
      'a run is not listed under its status')
    for _, tag in ipairs(r.tags or {}) do need(score('tag:' .. tag, id), 'indexes', 'a run is not listed under its tag') end
    need(call('HEXISTS', P .. 'data:' .. id, 'input') == 1, 'journals', 'a run has lost its input')
    -- Cancelling with force is the way out of a lost journal, so it must end the report.
    need(r.ended == 'cancelled' or call('HLEN', journal.key(r)) == r.entries, 'journals',
      'a journal does not hold the entries that its run recorded')
    if not r.ended then return live(r) end
    need(call('HEXISTS', P .. 'data:' .. id, r.ended == 'completed' and 'output' or 'error') == 1, 'journals',
      'an ended run has lost its outcome')
    need(not r.owner and not r.queue, 'runs', 'an ended run is still owned or ready')
    if r.retention then need(score('expiries', 'r|' .. id), 'leftovers', 'an ended run is not due for removal') end
  end

  local function part(id)
    need(exists('run:' .. id), 'leftovers', 'data remains of a run that is gone')
  end
  for _, kind in ipairs({ 'data:', 'logs:', 'children:', 'attached:', 'hooks:', 'reserved:' }) do
    whole[kind] = part
  end
  whole['holds:'] = function(id)
    if not score('timers', 'l||' .. id) then part(id) end
  end
  function each.hooks(_, _, text) part(decode(text).run) end

  local function listed(_, id)
    need(exists('run:' .. id), 'indexes', 'an index lists a run that is gone')
  end
  each['tag:'], each['children:'], each['attached:'] = listed, listed, listed

  each['runs:'] = function(rest, id)
    local r = runs.get(id)
    need(r and r.status .. ':' .. r.workflow == rest, 'indexes', 'a status lists a run that is gone or has another')
  end

  whole['ready:'] = function(queue)
    need(in_set('backlog', queue), 'runs', 'workers cannot find a queue that holds runs')
  end
  each['ready:'] = function(queue, id)
    local r = runs.get(id)
    need(r and r.queue == queue, 'runs', 'a queue holds a run that is not ready')
  end

  whole['owned:'] = function(worker)
    need(exists('worker:' .. worker) or score('timers', 'p|' .. worker), 'runs', 'runs belong to a worker that is gone')
  end
  each['owned:'] = function(worker, id)
    local r = runs.get(id)
    need(r and r.owner == worker, 'runs', 'a worker holds a run that it does not own')
  end

  whole['worker:'] = function(id)
    need(score('leases', id), 'runs', 'a worker has no lease, so its runs would never be taken over')
    -- The count must be taken in one go, which only a short list allows.
    if call('SCARD', P .. 'owned:' .. id) > 5 * SAMPLE then return end
    local free = decode(call('HGET', P .. 'worker:' .. id, 'info')).concurrency
    for _, run in ipairs(call('SMEMBERS', P .. 'owned:' .. id)) do
      if (runs.get(run) or {}).busy then free = free - 1 end
      work.left = work.left - 1
    end
    need(workers.get(id).places == free, 'runs', 'the free places of a worker do not match its runs')
  end
  each['serving:'] = function(_, member)
    need(exists('worker:' .. member:match('|(.*)$')), 'leftovers', 'a worker that is gone is still offered runs')
  end
  function each.workflows(_, name) need_worker(name, 0) end

  for kind, letter in pairs({ ['orphans:'] = 'c|', ['pending:'] = 'e|', ['window:'] = 'g|' }) do
    whole[kind] = function(rest) need(score('timers', letter .. rest), 'waits', 'unfinished work has no timer') end
  end
end
