-- The test kit's clock, which moves only while the kit's worker has nothing to do in any partition.
--
-- worker_id, slots  that worker, and its free slots when idle
-- waited            what the test is waiting for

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
    return run and not (run.ended or run.real) and streams.load(run, awaited[2]).last == awaited[3]
  end
  local run = runs.get(awaited)
  return run and run.watchers or requests.is_awaited(awaited)
end

-- {busy} or {offset, stamp, blocked, timer, only_delays}. `blocked` says of each of `waited` whether it has yet
-- to come from here, and `timer` is the offset at which the next is due. It also fires those that are due now.
function ops.outlook(worker_id, slots, waited)
  local worker = workers.get(worker_id)
  if not worker or worker.slots < slots or backlog.awaits(worker) then return { busy = true } end
  if config.partitions and call('EXISTS', keys.outboxes) == 1 then return { busy = true } end
  local timer, due = next_due(keys.timers)
  if math.min(due, (select(2, next_due(keys.expiries)))) <= clock.exact then
    ops.tick()
    return { busy = true }
  end
  if timer and is_planning(timer) then return { busy = true } end
  local meta = call('HMGET', keys.meta, 'offset', 'stamp')
  local outlook = { offset = tonumber(meta[1] or 0), stamp = meta[2], blocked = {} }
  for i, awaited in ipairs(waited) do
    outlook.blocked[i] = is_blocked_on(awaited) and true or false
  end
  if timer then
    outlook.timer = outlook.offset + math.ceil(due - clock.exact)
    outlook.only_delays = only_delays(timer)
  end
  return outlook
end

-- Moves the clock, and returns its offset. Given the arguments of `outlook` it first looks again, and returns
-- false if the worker has become busy or the test is about to wake.
function ops.travel(offset, worker_id, slots, waited)
  if worker_id then
    local outlook = ops.outlook(worker_id, slots, waited)
    if outlook.busy then return false end
    for _, blocked in ipairs(outlook.blocked) do
      if not blocked then return false end
    end
    offset = math.min(offset, outlook.timer or offset)
  end
  call('HSET', keys.meta, 'offset', string.format('%d', offset))
  clock.start(offset, call('HGET', keys.meta, 'stamp'))
  -- A test reads its ended runs after any length of time.
  for _, name in ipairs(call('ZRANGE', keys.expiries, 0, clock.now + 86400000, 'BYSCORE')) do
    if name:sub(1, 2) == TIMER.remove_run then timers.keep(name) end
  end
  -- With several partitions, none may fire until all have moved.
  if worker_id then ops.tick() end
  return offset
end
