-- travel: one move of the testing kit's clock, made only while the kit's worker has nothing to do.
--
-- worker, slots  that worker, and its free slots when idle
-- limit           the offset to move towards, stopping at the next timer; false to stay
-- waited          if given, skip to the next timer instead. It lists what the test is waiting for.
-- Returns [state, offset], where state is busy, moved or idle.

local function next_due(key)
  local head = call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return head[1], tonumber(head[2]) or math.huge
end

-- Whether the timer only stands in for a schedule's next tick, which the worker is working out.
local function is_planning(timer)
  local schedule = timer:sub(1, 2) == TIMER.take_ticks and call('HGET', keys.schedules, timer:sub(3))
  return schedule and not decode(schedule).ticks[1]
end

-- Whether the timer belongs to a run that only sleeps or backs off, which no message could wake sooner.
local function only_delays(timer)
  local kind = timer:sub(1, 2)
  if kind ~= TIMER.wake_wait then return kind == TIMER.start_run or kind == TIMER.serve_limit end
  local run = journal.find(timer:sub(3))
  for _, name in ipairs(run and call('SMEMBERS', keys.open(run)) or {}) do
    local entry = journal.get(run, name)
    if entry and entry.open and entry.kind ~= 'sleep' and entry.kind ~= 'step' then return false end
  end
  return true
end

-- `awaited` names a run or a request, or is a reader's [run id, stream, last entry read].
local function is_blocked_on(awaited)
  if type(awaited) == 'table' then
    local run = runs.get(awaited[1])
    return run and not run.ended and streams.load(run, awaited[2]).last == awaited[3]
  end
  local run = runs.get(awaited)
  return run and run.watchers or requests.is_awaited(awaited)
end

-- A timeout is skipped to only while the test is blocked, or the test could never send in time.
local function may_skip(timer, waited)
  for _, awaited in ipairs(waited) do
    if not is_blocked_on(awaited) then return false end -- the test is about to wake
  end
  return #waited > 0 or only_delays(timer)
end

local function move_to(offset)
  call('HSET', keys.meta, 'offset', string.format('%d', offset))
  clock.start(offset, call('HGET', keys.meta, 'stamp'))
  -- A test reads its ended runs after any length of time.
  for _, name in ipairs(call('ZRANGE', keys.expiries, 0, clock.now + 86400000, 'BYSCORE')) do
    if name:sub(1, 2) == TIMER.remove_run then timers.keep(name) end
  end
  ops.tick()
  return { 'moved', offset }
end

function ops.travel(worker_id, slots, limit, waited)
  local offset = tonumber(call('HGET', keys.meta, 'offset') or 0)
  local worker = workers.get(worker_id)
  if not worker or worker.slots < slots or backlog.awaits(worker) then return { 'busy', offset } end
  local timer, due = next_due(keys.timers)
  if math.min(due, (select(2, next_due(keys.expiries)))) <= clock.exact then
    ops.tick()
    return { 'busy', offset }
  end
  if timer and is_planning(timer) then return { 'busy', offset } end
  local at_timer = offset + math.ceil(due - clock.exact)
  if limit and limit > offset then return move_to(math.min(limit, at_timer)) end
  if waited and timer and may_skip(timer, waited) then return move_to(at_timer) end
  return { 'idle', offset }
end
