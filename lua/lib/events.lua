-- Publishing and waiting for named events. See event_buffer.lua for how they match.
--
-- pending:<event>  list of tasks. While one is unfinished the later ones queue, which keeps their order.
local MAX_SHAPES = 64
local MOST_TRIGGERS, MOST_TRIGGER_BYTES = 500, 8 * 2 ^ 20 -- in one script
local SMALL = 256 -- a payload that adds less to a run than the waiter and record that it has already
local perform = {}

-- Each task returns true once it is done; otherwise it has noted its progress in itself.
function perform.publish(event, task)
  while task.triggers and task.triggers[1] do
    if work.left <= 0 then return false end
    registry.trigger(table.remove(task.triggers), event, task.payload)
  end
  for _, place in ipairs(events.buckets(event, task.fields)) do
    repeat
      local r, e, unfinished = waits.next('e|' .. place, task.at)
      if unfinished then return false end
      if e then
        waits.settle(r, e, 'COMPLETED', task.payload, events.add_recipient(event, task, r))
        task.reached, work.left = task.reached + 1, work.left - 1
      end
    until not e
  end
  if task.reached == 0 and task.buffer then events.keep(event, task) end
  return true
end

-- The bucket of an event whose first waiter has waited longest, and that waiter.
local function longest_line(event, fields)
  local token, ref, since
  for _, place in ipairs(events.buckets(event, fields)) do
    local head = call('ZRANGE', P .. 'waiters:e|' .. place, 0, 0, 'WITHSCORES')
    local joined = tonumber(head[2])
    if joined and (not since or joined < since) then token, ref, since = 'e|' .. place, head[1], joined end
  end
  return token, ref
end

function perform.give_back(event, task)
  if task.recipient then return events.miss(task) end
  if task.expires and task.expires <= clock.now then return true end
  while true do
    local token, ref = longest_line(event, task.fields)
    if not token then break end
    local r, e, unfinished = waits.next(token, clock.exact)
    if unfinished then return false end
    if e and journal.ref(r, e.name) == ref then
      waits.settle(r, e, 'COMPLETED', task.payload, { stamp = task.stamp, expires = task.expires, fields = task.fields })
      return true
    end
  end
  events.keep(event, task)
  return true
end

-- Indexes the buffer for a shape that is new. Then takes a match that the run missed, or else the oldest
-- in the buffer, or else joins the bucket.
function perform.wait(event, task)
  if call('HSETNX', P .. 'shapes:' .. event, task.shape, 0) == 1 and task.shape ~= '' then task.after = '' end
  while task.after do
    task.after = events.index_next(event, task.shape, task.after)
    if task.after and work.left <= 0 then return false end
  end
  local r, e = journal.find(task.ref)
  if e and r.missed then
    if not events.make_up(r, e, task) then return false end
    e = e.open and e
  end
  while e do
    local stamp = events.oldest(event, task.bucket)
    if not stamp then break end
    local kept = events.remove(event, stamp)
    if not kept.expires or kept.expires > clock.now then
      waits.settle(r, e, 'COMPLETED', kept.payload, { stamp = stamp, expires = kept.expires, fields = kept.fields })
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
  local text = encode(task)
  call('RPUSH', P .. 'pending:' .. event, text)
  spend_bytes(#text)
  timers.job('e|' .. event)
end

-- Works through the queued tasks. Returns true if none is left.
function fire.e(event)
  local key = P .. 'pending:' .. event
  while work.left > 0 do
    local text = call('LINDEX', key, 0)
    if not text then return true end
    local task = decode(text)
    -- Once a publish has reached someone, its line of waiters is all the progress that it needs. That
    -- spares encoding a large payload again for each of them.
    local unchanged = task.op == 'publish' and task.reached > 0 and not (task.triggers and task.triggers[1])
    if perform[task.op](event, task) then
      call('LTRIM', key, 1, -1)
      if task.room then events.reserve(event, -task.room) end
    elseif not unchanged then
      call('LSET', key, 0, encode(task))
    end
    work.left = work.left - 1
    spend_bytes(#text)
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
  submit(e.about, { op = 'wait', ref = journal.ref(r, e.name), shape = e.shape,
    bucket = events.bucket(e.about, e.shape, fields) })
end

function events.time_out(e, ref)
  submit(e.about, { op = 'time_out', ref = ref })
end

function events.give_back(e)
  local task = e.origin
  task.op, task.payload = 'give_back', e.output
  submit(e.about, task)
end

-- Format 1 has no way to leave triggers to a job, so only those that would stall Redis are left. From then
-- on, triggers keep their place behind whatever is queued.
local function must_queue(event, triggers, payload)
  return #triggers > 0 and (#triggers > MOST_TRIGGERS or (#triggers - 1) * #payload > MOST_TRIGGER_BYTES
    or call('EXISTS', P .. 'pending:' .. event) == 1 and call('HGET', KEYS[1], 'format') ~= '1')
end

-- Returns how many waits and triggers the event reached, counting those that a job has yet to settle.
function events.publish(event, payload, fields, id, buffer)
  if timers.seen('e|' .. event, id) then return 0 end
  local triggers = call('SMEMBERS', P .. 'triggers:' .. event)
  local function waiting()
    local count = 0
    for _, place in ipairs(events.buckets(event, fields)) do count = count + call('ZCARD', P .. 'waiters:e|' .. place) end
    return count
  end
  local room = #payload >= SMALL and events.need_room(event, payload, #triggers + waiting()) or nil
  timers.remember('e|' .. event, id)
  local task = { op = 'publish', payload = payload, fields = fields, buffer = buffer, at = clock.exact, room = room,
    stamp = clock.stamp(), expires = config.event_ttl and clock.now + config.event_ttl, reached = #triggers }
  if must_queue(event, triggers, payload) then
    format.upgrade()
    task.triggers = triggers
  else
    for _, workflow in ipairs(triggers) do registry.trigger(workflow, event, payload) end
  end
  spend_bytes(#payload) -- for decoding it
  if submit(event, task) then return task.reached end
  if room then events.reserve(event, room) end
  return task.reached + waiting()
end
