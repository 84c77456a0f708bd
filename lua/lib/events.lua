-- Named events. `fields` maps the digest of each top-level key to the digest of its value, and a shape
-- is a set of match keys. An event and a wait match when they fall in the same bucket of a shape.
--
-- shapes:<event>   hash: shape -> its number of waiters; the buffer is indexed for each of them
-- events:<event>   hash: stamp -> buffered event        buffered  set of events with a buffer
-- index:<event>    sorted set of `<bucket><stamp>`
-- pending:<event>  list of tasks. While one is unfinished the later ones queue, which keeps their order.
local MAX_SHAPES = 64
local perform = {}

local function bucket(event, shape, fields)
  local parts = { event, '|', shape }
  for i = 1, #shape, 16 do
    local value = fields[shape:sub(i, i + 15)]
    if not value then return end
    parts[#parts + 1] = value
  end
  return redis.sha1hex(table.concat(parts))
end

-- The buckets that a payload falls in. The first is that of the empty shape, which matches everything.
local function buckets(event, fields)
  local found = { bucket(event, '', fields) }
  for _, shape in ipairs(call('HKEYS', P .. 'shapes:' .. event)) do
    if shape ~= '' then found[#found + 1] = bucket(event, shape, fields) end
  end
  return found
end

local function oldest(event, place, after, count)
  return call('ZRANGE', P .. 'index:' .. event, '(' .. place .. after, '(' .. place .. ':', 'BYLEX', 'LIMIT', 0, count)
end

-- The stamp of the oldest buffered event.
function events.oldest(event)
  local member = oldest(event, bucket(event, ''), '', 1)[1]
  return member and member:sub(-16)
end

local function read(event, stamp)
  local text = call('HGET', P .. 'events:' .. event, stamp)
  return text and decode(text)
end

-- Removes a buffered event and returns it.
function events.remove(event, stamp)
  local kept = read(event, stamp)
  if not kept then return end
  for _, place in ipairs(buckets(event, kept.fields)) do call('ZREM', P .. 'index:' .. event, place .. stamp) end
  call('HDEL', P .. 'events:' .. event, stamp)
  if kept.expires then timers.keep('v|' .. stamp .. event) end
  if call('EXISTS', P .. 'events:' .. event) == 0 then
    call('SREM', P .. 'buffered', event)
    local shapes = call('HGETALL', P .. 'shapes:' .. event)
    for i = 1, #shapes, 2 do
      if shapes[i + 1] == '0' then call('HDEL', P .. 'shapes:' .. event, shapes[i]) end
    end
  end
  return kept
end

function fire.v(argument)
  events.remove(argument:sub(17), argument:sub(1, 16))
end

function events.left(e)
  local key = P .. 'shapes:' .. e.about
  if call('HINCRBY', key, e.shape, -1) <= 0 and call('EXISTS', P .. 'events:' .. e.about) == 0 then
    call('HDEL', key, e.shape)
  end
end

local function keep(event, task)
  call('HSET', P .. 'events:' .. event, task.stamp,
    encode({ fields = task.fields, payload = task.payload, expires = task.expires }))
  for _, place in ipairs(buckets(event, task.fields)) do
    call('ZADD', P .. 'index:' .. event, 0, place .. task.stamp)
  end
  call('SADD', P .. 'buffered', event)
  if task.expires then timers.expire('v|' .. task.stamp .. event, task.expires) end
end

-- Each task returns true once it is done; otherwise it has noted its progress in itself.
function perform.publish(event, task)
  for _, place in ipairs(buckets(event, task.fields)) do
    repeat
      local r, e, unfinished = waits.next('e|' .. place, task.at)
      if unfinished then return false end
      if e then
        waits.settle(r, e, 'COMPLETED', task.payload)
        task.reached, work.left = task.reached + 1, work.left - 1
      end
    until not e
  end
  if task.reached == 0 and task.buffer then keep(event, task) end
  return true
end

function perform.give_back(event, task)
  if task.expires and task.expires <= clock.now then return true end
  local run, entry, longest
  for _, place in ipairs(buckets(event, task.fields)) do
    local r, e, unfinished = waits.next('e|' .. place, clock.exact)
    if unfinished then return false end
    if e and (not longest or e.started < longest) then run, entry, longest = r, e, e.started end
  end
  if not entry then keep(event, task) return true end
  waits.settle(run, entry, 'COMPLETED', task.payload, { stamp = task.stamp, expires = task.expires, fields = task.fields })
  return true
end

-- Indexes the buffer for a shape that is new, then takes the oldest match or joins the bucket.
function perform.wait(event, task)
  if call('HSETNX', P .. 'shapes:' .. event, task.shape, 0) == 1 and task.shape ~= '' then task.after = '' end
  while task.after do
    if work.left <= 0 then return false end
    local member = oldest(event, bucket(event, ''), task.after, 1)[1]
    task.after = member and member:sub(-16)
    local place = member and bucket(event, task.shape, read(event, task.after).fields)
    if place then call('ZADD', P .. 'index:' .. event, 0, place .. task.after) end
    work.left = work.left - 0.25
  end
  local r, e = journal.find(task.ref)
  while e do
    local member = oldest(event, task.bucket, '', 1)[1]
    if not member then break end
    local kept = events.remove(event, member:sub(-16))
    if not kept.expires or kept.expires > clock.now then
      waits.settle(r, e, 'COMPLETED', kept.payload, { stamp = member:sub(-16), expires = kept.expires, fields = kept.fields })
      return true
    end
    work.left = work.left - 1
    if work.left <= 0 then return false end
  end
  call('HINCRBY', P .. 'shapes:' .. event, task.shape, e and e.token and 0 or 1)
  if not e then events.left({ about = event, shape = task.shape }) return true end
  e.token = 'e|' .. task.bucket
  waits.join(r, e)
  journal.put(r, e)
  return true
end

function perform.time_out(_, task)
  local r, e = journal.find(task.ref)
  if e then waits.settle(r, e, 'TIMED_OUT') end
  return true
end

local function submit(event, task)
  if call('EXISTS', P .. 'pending:' .. event) == 0 and perform[task.op](event, task) then return true end
  call('RPUSH', P .. 'pending:' .. event, encode(task))
  timers.job('e|' .. event)
end

-- Works through the queued tasks. Returns true if none is left.
function fire.e(event)
  local key = P .. 'pending:' .. event
  while work.left > 0 do
    local text = call('LINDEX', key, 0)
    if not text then return true end
    local task = decode(text)
    if perform[task.op](event, task) then call('LPOP', key) else call('LSET', key, 0, encode(task)) end
    work.left = work.left - 1
  end
  timers.job('e|' .. event)
end

function events.wait(r, e, fields)
  local key = P .. 'shapes:' .. e.about
  if call('HLEN', key) >= MAX_SHAPES and call('HEXISTS', key, e.shape) == 0 then
    refuse('LimitExceededError', 'event "' .. e.about .. '" is already matched on ' .. MAX_SHAPES
      .. ' different sets of keys. Match on the same few keys, and put what varies in the values.')
  end
  waits.open(r, e)
  submit(e.about, { op = 'wait', ref = journal.ref(r, e.name), shape = e.shape, bucket = bucket(e.about, e.shape, fields) })
end

function events.time_out(e, ref)
  submit(e.about, { op = 'time_out', ref = ref })
end

function events.give_back(e)
  local task = e.origin
  task.op, task.payload = 'give_back', e.output
  submit(e.about, task)
end

-- Returns how many waits and triggers the event reached, counting those that a job has yet to settle.
function events.publish(event, payload, fields, id, buffer)
  if timers.seen('e|' .. event, id) then return 0 end
  timers.remember('e|' .. event, id)
  local task = { op = 'publish', payload = payload, fields = fields, buffer = buffer, at = clock.exact,
    stamp = clock.stamp(), expires = config.event_ttl and clock.now + config.event_ttl,
    reached = registry.trigger(event, payload) }
  if submit(event, task) then return task.reached end
  local reached = task.reached
  for _, place in ipairs(buckets(event, fields)) do reached = reached + call('ZCARD', P .. 'waiters:e|' .. place) end
  return reached
end
