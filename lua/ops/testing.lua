-- travel: one move of the testing kit's clock, made only while the kit's worker has nothing to do.
--
-- worker, places  that worker, and its free places when idle
-- limit           the offset to move towards, stopping at the next timer; false to stay
-- waited          if given, skip to the next timer instead. It lists what the test is waiting for.
-- Returns [state, offset], where state is busy, moved or idle.

local function next_due(key)
  local head = call('ZRANGE', P .. key, 0, 0, 'WITHSCORES')
  return head[1], tonumber(head[2]) or math.huge
end

-- Whether the timer only stands in for a schedule's next tick, which the worker is working out.
local function is_planning(timer)
  local schedule = timer:sub(1, 1) == 'k' and call('HGET', P .. 'schedules', timer:sub(3))
  return schedule and not decode(schedule).ticks[1]
end

-- Whether the timer belongs to a run that only sleeps or backs off, which no message could wake sooner.
local function only_delays(timer)
  local letter = timer:sub(1, 1)
  if letter ~= 'w' then return letter == 't' or letter == 'l' end
  local r = journal.find(timer:sub(3))
  for _, name in ipairs(r and call('SMEMBERS', waits.key(r)) or {}) do
    local e = journal.get(r, name)
    if e and e.open and e.kind ~= 'sleep' and e.kind ~= 'step' then return false end
  end
  return true
end

-- A timeout is skipped to only while the test is blocked, or the test could never send in time.
local function may_skip(timer, waited)
  for _, id in ipairs(waited) do
    local r = runs.get(id)
    if not (r and r.watchers) then return false end -- the test is about to wake
  end
  return #waited > 0 or only_delays(timer)
end

local function move_to(offset)
  call('HSET', KEYS[1], 'offset', string.format('%d', offset))
  clock.start(offset, call('HGET', KEYS[1], 'stamp'))
  -- A test reads its ended runs after any length of time.
  for _, name in ipairs(call('ZRANGE', P .. 'expiries', 0, clock.now + 86400000, 'BYSCORE')) do
    if name:sub(1, 2) == 'r|' then timers.keep(name) end
  end
  ops.tick()
  return { 'moved', offset }
end

function ops.travel(worker, places, limit, waited)
  local offset, w = tonumber(call('HGET', KEYS[1], 'offset') or 0), workers.get(worker)
  if not w or w.places < places then return { 'busy', offset } end
  local timer, due = next_due('timers')
  if math.min(due, (select(2, next_due('expiries')))) <= clock.exact then
    ops.tick()
    return { 'busy', offset }
  end
  if timer and is_planning(timer) then return { 'busy', offset } end
  local at_timer = offset + math.ceil(due - clock.exact)
  if limit and limit > offset then return move_to(math.min(limit, at_timer)) end
  if waited and timer and may_skip(timer, waited) then return move_to(at_timer) end
  return { 'idle', offset }
end
