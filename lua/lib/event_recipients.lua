-- A published event is followed until each run that it reached has taken it or ended. If a wait is given up
-- with the event in it, the run has missed it, and its next matching wait gets it. If no run takes it, it is
-- given back like one from the buffer.
--
-- recipients:<stamp>  hash: `<run's stamp><run id>` -> how many of the run's waits have it (1 if it missed it);
--                     runs (their number), event ({name, fields, expires}), unclaimed (it may yet be
--                     buffered), payload (once a run has missed it)
-- missed:<id>         sorted set of `<stamp><event>`. The run's record has `missed` while there may be any.
local SWEEP_AFTER = 86400000

local function key(stamp)
  return P .. 'recipients:' .. stamp
end

local function sweeper(stamp, cursor)
  return 'd|recipients:' .. stamp .. cursor
end

local function sweep_later(stamp, expires)
  timers.expire(sweeper(stamp, '0'), math.min(expires or math.huge, clock.now + SWEEP_AFTER))
end

-- By the `expires`, a worker of format 1 drops what is given back, and does not hand it to another run.
local function origin(stamp, r)
  return { stamp = stamp, recipient = r.stamp .. r.id, expires = 0 }
end

local function find_run(recipient)
  local r = runs.get(recipient:sub(17))
  return r and r.stamp == recipient:sub(1, 16) and r or nil
end

-- The event, if this recipient has yet to take it; and whether it has expired.
local function owed(stamp, recipient)
  local row = call('HMGET', key(stamp), 'event', recipient)
  if not row[2] then return end
  spend_bytes(#row[1])
  local event = decode(row[1])
  return event, (event.expires or math.huge) <= clock.now
end

-- Notes that a publish has reached a wait of this run, and returns the wait's origin.
function events.add_recipient(event, task, r)
  local record = key(task.stamp)
  if call('HINCRBY', record, r.stamp .. r.id, '1') == 1 and call('HINCRBY', record, 'runs', '1') == 1 then
    call('HSET', record, 'event', encode({ name = event, fields = task.fields, expires = task.expires }))
    if task.buffer and task.reached == 0 then call('HSET', record, 'unclaimed', '1') end
    sweep_later(task.stamp, task.expires)
  end
  return origin(task.stamp, r)
end

-- The recipient is done with the event. `payload` saves storing it just to read it back.
local function leave(stamp, recipient, taken, payload)
  local record = key(stamp)
  if call('HDEL', record, recipient) == 0 then return end
  if call('HINCRBY', record, 'runs', '-1') > 0 then
    if taken then call('HDEL', record, 'unclaimed') end
    return
  end
  local row = not taken and call('HEXISTS', record, 'unclaimed') == 1 and call('HMGET', record, 'event', 'payload')
  call('UNLINK', record)
  timers.keep(sweeper(stamp, '0'))
  if not row then return end
  local event = decode(row[1])
  events.give_back({ about = event.name, output = payload or row[2],
    origin = { stamp = stamp, fields = event.fields, expires = event.expires } })
end

function commands.take_event(r, stamp)
  leave(stamp, r.stamp .. r.id, true)
end

-- Looks through the run's open waits for the longest that matches, and leaves it in `task.best`.
local function find_wait(r, event, task)
  local lines = {}
  for _, place in ipairs(events.buckets(event.name, event.fields)) do
    if call('EXISTS', P .. 'waiters:e|' .. place) == 1 then lines[#lines + 1] = P .. 'waiters:e|' .. place end
  end
  while lines[1] do
    local page = call('SSCAN', waits.key(r), task.cursor or '0', 'COUNT', 20)
    for _, name in ipairs(page[2]) do
      local ref = journal.ref(r, name)
      for _, line in ipairs(lines) do
        local since = call('ZSCORE', line, ref)
        if since and (not task.best or tonumber(since) < tonumber(task.since)) then task.best, task.since = ref, since end
      end
    end
    task.cursor, work.left = page[1], work.left - #page[2] * #lines / 10
    if task.cursor == '0' then break end
    if work.left <= 0 then return false end
  end
  return true
end

-- The task for a wait that was given up with a published event in it. Returns true once it is done.
function events.miss(task)
  local stamp, recipient = task.stamp, task.recipient
  local event, expired = owed(stamp, recipient)
  if not event then return true end -- another wait of the run has taken it
  if call('HGET', key(stamp), recipient) ~= '1' then -- or may yet
    call('HINCRBY', key(stamp), recipient, -1)
    return true
  end
  local r = find_run(recipient)
  if expired or not r or r.ended then
    leave(stamp, recipient, false, task.payload)
    return true
  end
  if not find_wait(r, event, task) then return false end
  local e = task.best and select(2, journal.find(task.best))
  if e then
    waits.settle(r, e, 'COMPLETED', task.payload, origin(stamp, r))
    return true
  end
  call('HSETNX', key(stamp), 'payload', task.payload)
  spend_bytes(#task.payload)
  call('ZADD', P .. 'missed:' .. r.id, 0, stamp .. event.name)
  r.missed = true
  runs.touch(r)
  return true
end

local function forget(r, member)
  call('ZREM', P .. 'missed:' .. r.id, member)
  if call('EXISTS', P .. 'missed:' .. r.id) == 1 then return end
  r.missed = nil
  runs.touch(r)
end

-- Settles a new wait with the oldest match that its run missed, if any. Returns false if there is more to look at.
function events.make_up(r, e, task)
  repeat
    local member = call('ZRANGE', P .. 'missed:' .. r.id, '(' .. (task.passed or ''), '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not member then return true end
    if member:sub(17) == e.about then
      local stamp = member:sub(1, 16)
      local event, expired = owed(stamp, r.stamp .. r.id)
      if not event or expired then
        forget(r, member)
        leave(stamp, r.stamp .. r.id)
      elseif events.bucket(e.about, e.shape, event.fields) == task.bucket then
        forget(r, member)
        waits.settle(r, e, 'COMPLETED', call('HGET', key(stamp), 'payload'), origin(stamp, r))
        return true
      end
    end
    task.passed, work.left = member, work.left - 0.25
  until work.left <= 0
  return false
end

-- Lets go of what an ended run had missed. Returns false if some remains.
function events.release_missed(r)
  repeat
    local member = call('ZRANGE', P .. 'missed:' .. r.id, 0, 0)[1] or ''
    forget(r, member)
    leave(member:sub(1, 16), r.stamp .. r.id)
    work.left = work.left - 1
  until not r.missed or work.left <= 0
  return not r.missed
end

-- Removes an event that has expired, and the recipients that a worker of format 1 ended without a word.
function events.sweep(stamp, cursor)
  local text = call('HGET', key(stamp), 'event')
  if not text then return end
  local event, page = decode(text), call('HSCAN', key(stamp), cursor, 'COUNT', 50)
  for i = 1, #page[2], 2 do
    local recipient = page[2][i]:match('^%d.*')
    local r = recipient and find_run(recipient)
    if recipient and (not r or r.ended and not r.closing or (event.expires or math.huge) <= clock.now) then
      call('ZREM', P .. 'missed:' .. recipient:sub(17), stamp .. event.name)
      leave(stamp, recipient, true)
    end
    work.left = work.left - 0.5
    spend_bytes(#page[2][i + 1])
  end
  if page[1] ~= '0' then
    timers.expire(sweeper(stamp, page[1]), clock.now)
  elseif call('EXISTS', key(stamp)) == 1 then
    sweep_later(stamp, event.expires)
  end
end
