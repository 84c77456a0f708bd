-- How events are matched, and the buffer of those that reached nobody. `fields` maps the digest of each
-- top-level key to the digest of its value, and a shape is a set of match keys. An event and a wait match
-- when they fall in the same bucket of a shape.
--
-- shapes:<event>   hash: shape -> its number of waiters; the buffer is indexed for each of them
-- events:<event>   hash: stamp -> buffered event        buffered  set of events with a buffer
-- index:<event>    sorted set of `<bucket><stamp>`

function events.bucket(event, shape, fields)
  local parts = { event, '|', shape }
  for i = 1, #shape, 16 do
    local value = fields[shape:sub(i, i + 15)]
    if not value then return end
    parts[#parts + 1] = value
  end
  return redis.sha1hex(table.concat(parts))
end

-- The buckets that a payload falls in. The first is that of the empty shape, which matches everything.
function events.buckets(event, fields)
  local found = { events.bucket(event, '', fields) }
  for _, shape in ipairs(call('HKEYS', keys.shapes .. event)) do
    if shape ~= '' then found[#found + 1] = events.bucket(event, shape, fields) end
  end
  return found
end

-- The stamp of the oldest buffered event; if given, of those in a bucket and later than the stamp `after`.
function events.oldest(event, bucket, after)
  bucket = '(' .. (bucket or events.bucket(event, ''))
  local member = call('ZRANGE', keys.index .. event, bucket .. (after or ''), bucket .. ':', 'BYLEX', 'LIMIT', 0, 1)[1]
  return member and member:sub(-16)
end

local function read(event, stamp)
  local text = call('HGET', keys.events .. event, stamp)
  if not text then return end
  spend_bytes(#text)
  return decode(text)
end

-- Adds the buffered event that follows `after` to a new shape's index, and returns its stamp.
function events.index_next(event, shape, after)
  local stamp = events.oldest(event, nil, after)
  local bucket = stamp and events.bucket(event, shape, read(event, stamp).fields)
  if bucket then call('ZADD', keys.index .. event, 0, bucket .. stamp) end
  work.left = work.left - 0.25
  return stamp
end

-- Removes a buffered event and returns it.
function events.remove(event, stamp)
  local kept = read(event, stamp)
  if not kept then return end
  for _, bucket in ipairs(events.buckets(event, kept.fields)) do
    call('ZREM', keys.index .. event, bucket .. stamp)
  end
  call('HDEL', keys.events .. event, stamp)
  if kept.expires then timers.keep(TIMER.expire_event .. stamp .. event) end
  if call('EXISTS', keys.events .. event) == 0 then
    call('SREM', keys.buffered, event)
    local shapes = call('HGETALL', keys.shapes .. event)
    for i = 1, #shapes, 2 do
      if shapes[i + 1] == '0' then call('HDEL', keys.shapes .. event, shapes[i]) end
    end
  end
  return kept
end

function fire.expire_event(argument)
  events.remove(argument:sub(17), argument:sub(1, 16))
end

function events.left(entry)
  local key = keys.shapes .. entry.about
  if call('HINCRBY', key, entry.shape, -1) <= 0 and call('EXISTS', keys.events .. entry.about) == 0 then
    call('HDEL', key, entry.shape)
  end
end

function events.keep(event, task)
  call(
    'HSET',
    keys.events .. event,
    task.stamp,
    encode({ fields = task.fields, payload = task.payload, expires = task.expires })
  )
  spend_bytes(#task.payload)
  for _, bucket in ipairs(events.buckets(event, task.fields)) do
    call('ZADD', keys.index .. event, 0, bucket .. task.stamp)
  end
  call('SADD', keys.buffered, event)
  if task.expires then timers.expire(TIMER.expire_event .. task.stamp .. event, task.expires) end
end
