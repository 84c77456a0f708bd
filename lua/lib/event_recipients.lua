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
  return keys.recipients .. stamp
end

local function sweeper(stamp, cursor)
  return TIMER.tidy .. 'recipients:' .. stamp .. cursor
end

local function sweep_later(stamp, expires)
  timers.expire(sweeper(stamp, '0'), math.min(expires or math.huge, clock.now + SWEEP_AFTER))
end

-- `expires = 0` makes a worker of format 1 drop the event when it is given back, not hand it to another run.
local function origin(stamp, run)
  return { stamp = stamp, recipient = run.stamp .. run.id, expires = 0 }
end

local function find_run(recipient)
  local run = runs.get(recipient:sub(17))
  return run and run.stamp == recipient:sub(1, 16) and run or nil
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
function events.add_recipient(event, task, run)
  local record = key(task.stamp)
  if call('HINCRBY', record, run.stamp .. run.id, '1') == 1 and call('HINCRBY', record, 'runs', '1') == 1 then
    call('HSET', record, 'event', encode({ name = event, fields = task.fields, expires = task.expires }))
    if task.buffer and task.reached == 0 then call('HSET', record, 'unclaimed', '1') end
    sweep_later(task.stamp, task.expires)
  end
  return origin(task.stamp, run)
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
  events.give_back({
    about = event.name,
    output = payload or row[2],
    origin = { stamp = stamp, fields = event.fields, expires = event.expires },
  })
end

-- The run's code has received the event.
function events.take(run, stamp)
  leave(stamp, run.stamp .. run.id, true)
end

-- Looks through the run's open waits for the longest that matches, and leaves it in `task.best`.
local function find_wait(run, event, task)
  local lines = {}
  for _, bucket in ipairs(events.buckets(event.name, event.fields)) do
    if call('EXISTS', keys.waiters .. 'e|' .. bucket) == 1 then lines[#lines + 1] = keys.waiters .. 'e|' .. bucket end
  end
  while lines[1] do
    local page = call('SSCAN', keys.open(run), task.cursor or '0', 'COUNT', 20)
    for _, name in ipairs(page[2]) do
      local ref = journal.ref(run, name)
      for _, line in ipairs(lines) do
        local since = call('ZSCORE', line, ref)
        if since and (not task.best or tonumber(since) < tonumber(task.since)) then
          task.best, task.since = ref, since
        end
      end
    end
    task.cursor = page[1]
    work.left = work.left - #page[2] * #lines / 10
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
  local run = find_run(recipient)
  if expired or not run or run.ended then
    leave(stamp, recipient, false, task.payload)
    return true
  end
  if not find_wait(run, event, task) then return false end
  local entry = task.best and select(2, journal.find(task.best))
  if entry then
    waits.settle(run, entry, 'COMPLETED', task.payload, origin(stamp, run))
    return true
  end
  call('HSETNX', key(stamp), 'payload', task.payload)
  spend_bytes(#task.payload)
  call('ZADD', keys.missed .. run.id, 0, stamp .. event.name)
  run.missed = true
  runs.touch(run)
  return true
end

local function forget(run, member)
  call('ZREM', keys.missed .. run.id, member)
  if call('EXISTS', keys.missed .. run.id) == 1 then return end
  run.missed = nil
  runs.touch(run)
end

-- Settles a new wait with the oldest match that its run missed, if any. Returns false if there is more to look at.
function events.make_up(run, entry, task)
  repeat
    local member = call('ZRANGE', keys.missed .. run.id, '(' .. (task.passed or ''), '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not member then return true end
    if member:sub(17) == entry.about then
      local stamp = member:sub(1, 16)
      local event, expired = owed(stamp, run.stamp .. run.id)
      if not event or expired then
        forget(run, member)
        leave(stamp, run.stamp .. run.id)
      elseif events.bucket(entry.about, entry.shape, event.fields) == task.bucket then
        forget(run, member)
        waits.settle(run, entry, 'COMPLETED', call('HGET', key(stamp), 'payload'), origin(stamp, run))
        return true
      end
    end
    task.passed = member
    work.left = work.left - 0.25
  until work.left <= 0
  return false
end

-- Lets go of what an ended run had missed. Returns false if some remains.
function events.release_missed(run)
  repeat
    local member = call('ZRANGE', keys.missed .. run.id, 0, 0)[1] or ''
    forget(run, member)
    leave(member:sub(1, 16), run.stamp .. run.id)
    work.left = work.left - 1
  until not run.missed or work.left <= 0
  return not run.missed
end

-- Removes an event that has expired, and the recipients whose runs a worker of format 1 ended.
function events.sweep(stamp, cursor)
  local text = call('HGET', key(stamp), 'event')
  if not text then return end
  local event, page = decode(text), call('HSCAN', key(stamp), cursor, 'COUNT', 50)
  for i = 1, #page[2], 2 do
    local recipient = page[2][i]:match('^%d.*')
    local run = recipient and find_run(recipient)
    if recipient and (not run or run.ended and not run.closing or (event.expires or math.huge) <= clock.now) then
      call('ZREM', keys.missed .. recipient:sub(17), stamp .. event.name)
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
