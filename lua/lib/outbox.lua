-- The one way in which a partition acts on another. A script appends a message to the outbox for that
-- partition, a worker or a client carries it across (ops/carry.lua), and `receive.<kind>` applies it there.
--
-- outbox:<target>  list of `[number, kind, arguments...]`, oldest first. The number is a stamp, so one that
--                  a failover has lost is not given out again.
-- outboxes         sorted set of the targets that have messages, by when each last moved, in real time
-- meta             `unsent`: the weight of all those messages
local MOST_BYTES, MOST_MESSAGES = 32 * 1024, 100 -- carried at a time; a single larger message still goes
local LEAST_WEIGHT = 1024 -- so that the backlog is bounded in count as well as in bytes
local MOST_UNSENT = 128 * 2 ^ 20
local LEFT_BEHIND_AFTER = 200 -- milliseconds
local bundles, by_target = {}, {} -- what this batch's sender is asked to carry
local added = 0

-- A name's `{tag}`, by Redis's own rule. rdurable/protocol/homes.py must agree with these three.
function outbox.tag(name)
  local tag = name:match('^[^{]*{([^}]*)}')
  return tag ~= '' and tag or nil
end

function outbox.home(text)
  return tonumber(redis.sha1hex(text):sub(1, 8), 16) % config.partitions
end

-- The partition of a run id, a token or an event's name, unless that is this one.
function outbox.home_elsewhere(name)
  local home = outbox.home(outbox.tag(name) or name)
  return home ~= config.partition and home or nil
end

local function bundle_for(target, number)
  local bundle = by_target[target]
  if not bundle then
    bundle = { target = target, positions = {} }
    by_target[target], bundles[#bundles + 1] = bundle, bundle
  end
  bundle.last = number
  return bundle
end

function outbox.post(target, kind, ...)
  local message = { clock.stamp(), kind }
  for i = 1, select('#', ...) do
    message[i + 2] = select(i, ...) or false -- a JSON null would arrive as true
  end
  local text = encode(message)
  if call('RPUSH', keys.outbox .. digits[target], text) == 1 then
    call('ZADD', keys.outboxes, digits[clock.real], digits[target])
  end
  added = added + math.max(#text, LEAST_WEIGHT)
  spend_bytes(#text)
  local positions = bundle_for(target, message[1]).positions
  if positions[#positions] ~= work.position then positions[#positions + 1] = work.position end
end

-- The oldest messages for a target, as JSON. A carrier always starts from these, so none is passed over.
function outbox.head(target, room)
  local key, texts = keys.outbox .. digits[target], {}
  room = room or MOST_BYTES
  while room > 0 and #texts < MOST_MESSAGES do
    local text = call('LINDEX', key, digits[#texts])
    if not text then break end
    texts[#texts + 1], room = text, room - #text
  end
  return '[' .. table.concat(texts, ',') .. ']'
end

-- Forgets the messages up to this number, which the target has applied.
function outbox.forget(target, applied)
  local key, forgotten = keys.outbox .. digits[target], 0
  local text = call('LINDEX', key, '0')
  while text and text:sub(3, 18) <= applied do
    call('LTRIM', key, '1', '-1')
    added = added - math.max(#text, LEAST_WEIGHT)
    forgotten = forgotten + 1
    spend_bytes(#text)
    text = call('LINDEX', key, '0')
  end
  if not text then
    call('ZREM', keys.outboxes, digits[target])
  elseif forgotten > 0 then
    call('ZADD', keys.outboxes, digits[clock.real], digits[target])
  end
end

-- Asks this batch's sender to carry what nobody else is carrying, as when a carrier has died.
function outbox.find_left_behind()
  for _, target in ipairs(call('ZRANGE', keys.outboxes, '0', digits[clock.real - LEFT_BEHIND_AFTER], 'BYSCORE')) do
    bundle_for(tonumber(target), clock.stamp())
  end
end

-- Messages are never refused, so it is new work that must stop while they pile up.
function outbox.is_clogged(unsent)
  return tonumber(unsent) > MOST_UNSENT
end

function outbox.flush()
  if added ~= 0 then call('HINCRBY', keys.meta, 'unsent', digits[added]) end
  return bundles[1] ~= nil
end

-- For the reply: [[target, its last number, the positions of the operations that posted, messages], ...].
-- Without messages, the carrier must collect them.
function outbox.report(with_messages)
  local texts, room = {}, with_messages and MOST_BYTES or 0
  for i, bundle in ipairs(bundles) do
    local messages = outbox.head(bundle.target, room)
    room = room - #messages
    local positions = table.concat(bundle.positions, ',')
    texts[i] = '[' .. bundle.target .. ',"' .. bundle.last .. '",[' .. positions .. '],' .. messages .. ']'
  end
  return '[' .. table.concat(texts, ',') .. ']'
end
