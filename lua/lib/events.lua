-- Publishing and waiting for named events. event_buffer.lua matches them, and event_tasks.lua delivers them.
local MAX_SHAPES = 64
local MOST_TRIGGERS, MOST_TRIGGER_BYTES = 500, 8 * 2 ^ 20 -- in one script
local SMALL = 256 -- bytes; copies of a smaller payload take less than the waits that they end, so need no check

function events.wait(run, entry, fields)
  local key = keys.shapes .. entry.about
  if call('HLEN', key) >= MAX_SHAPES and call('HEXISTS', key, entry.shape) == 0 then
    refuse(
      'LimitExceededError',
      'event "'
        .. entry.about
        .. '" is already matched on '
        .. MAX_SHAPES
        .. ' different sets of keys. Match on the same few keys, and put what varies in the values.'
    )
  end
  waits.open(run, entry)
  events.submit(
    entry.about,
    {
      op = 'wait',
      ref = journal.ref(run, entry.name),
      shape = entry.shape,
      bucket = events.bucket(entry.about, entry.shape, fields),
    }
  )
end

function events.time_out(entry, ref)
  events.submit(entry.about, { op = 'time_out', ref = ref })
end

function events.give_back(entry)
  local task = entry.origin
  task.op, task.payload = 'give_back', entry.output
  events.submit(entry.about, task)
end

-- Format 1 has no way to leave triggers to a job, so only those that would stall Redis are left. From then
-- on, triggers keep their place behind whatever is queued.
local function must_queue(event, triggers, payload)
  return #triggers > 0
    and (
      #triggers > MOST_TRIGGERS
      or (#triggers - 1) * #payload > MOST_TRIGGER_BYTES
      or call('EXISTS', keys.pending .. event) == 1 and call('HGET', keys.meta, 'format') ~= '1'
    )
end

-- Returns how many waits and triggers the event reached, counting those that a job has yet to settle.
function events.publish(event, payload, fields, id, buffer)
  if timers.seen('e|' .. event, id) then return 0 end
  local triggers = call('SMEMBERS', keys.triggers .. event)
  local function waiting()
    local count = 0
    for _, bucket in ipairs(events.buckets(event, fields)) do
      count = count + call('ZCARD', keys.waiters .. 'e|' .. bucket)
    end
    return count
  end
  local room = #payload >= SMALL and events.need_room(event, payload, #triggers + waiting()) or nil
  timers.remember('e|' .. event, id)
  local task = {
    op = 'publish',
    payload = payload,
    fields = fields,
    buffer = buffer,
    at = clock.exact,
    room = room,
    stamp = clock.stamp(),
    expires = config.event_ttl and clock.now + config.event_ttl,
    reached = #triggers,
  }
  if must_queue(event, triggers, payload) then
    format.upgrade()
    task.triggers = triggers
  else
    for _, workflow in ipairs(triggers) do
      registry.trigger(workflow, event, payload)
    end
  end
  spend_bytes(#payload) -- for decoding it
  if events.submit(event, task) then return task.reached end
  if room then events.reserve(event, room) end
  return task.reached + waiting()
end
