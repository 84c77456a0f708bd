-- The workflow definitions that workers have offered, and the triggers that come with them.
--
-- workflows            hash: name -> {version, digest, on_event, window, retention, budget, schedule, ...}
-- triggers:<event>     set of workflow names
-- `holder` is a worker that was last seen to have the definition, which spares looking through all of them.
local HISTORY = 20
local ABANDONED_AFTER = 5 * 60000 -- by when a worker of format 1 would have offered its definition again
local cache = {}

function registry.get(name)
  if cache[name] == nil then
    local text = call('HGET', keys.workflows, name)
    cache[name] = text and decode(text)
  end
  return cache[name]
end

-- Stores a definition, or with none forgets the workflow.
function registry.replace(name, new)
  local old = registry.get(name)
  for _, event in ipairs(old and old.on_event or {}) do
    call('SREM', keys.triggers .. event, name)
  end
  for _, event in ipairs(new and new.on_event or {}) do
    call('SADD', keys.triggers .. event, name)
  end
  if new then
    call('HSET', keys.workflows, name, encode(new))
  else
    call('HDEL', keys.workflows, name)
  end
  cache[name] = new or false
  schedules.redefine(name, new, old or nil)
end

-- By version, and then by how lately each was replaced; `replaced` has the latest first.
local function is_newer(definition, other, replaced)
  if definition.version ~= other.version then return definition.version > other.version end
  local age = {}
  for i, digest in ipairs(replaced) do
    age[digest] = i
  end
  return (age[definition.digest] or 0) < (age[other.digest] or 0)
end

-- What a worker has offered, if it is live and serves the workflow. One of format 1 keeps no record, and gives {}.
local function offer_of(name, member)
  local id = member:match('|(.*)$')
  work.left = work.left - 0.25
  local live = tonumber(call('ZSCORE', keys.leases, id) or 0) > clock.real
  if not live or not call('ZSCORE', keys.serving .. name, member) then return end
  return decode(call('HGET', keys.worker .. id, 'offer:' .. name) or '{}')
end

local function may_be(offer, stored)
  if not offer then return false end
  return offer.digest == stored.digest or not offer.digest and clock.real - stored.offered < ABANDONED_AFTER
end

-- Once no live worker has the stored definition, the newest that one has takes over. That tells a rollback from
-- a deploy in progress. It stays the older of the two, so a worker that was only restarting gets its own back.
function registry.review(name)
  local stored = registry.get(name)
  if not stored or stored.holder and may_be(offer_of(name, stored.holder), stored) then return end
  local best, holder
  for _, member in ipairs(call('ZRANGE', keys.serving .. name, 0, -1)) do
    local offer = offer_of(name, member)
    if may_be(offer, stored) then
      stored.holder = member
      return call('HSET', keys.workflows, name, encode(stored))
    elseif offer and offer.digest and (not best or is_newer(offer, best, stored.replaced)) then
      best, holder = offer, member
    end
  end
  if not best then return end
  best.offered = clock.real
  best.replaced = stored.replaced
  best.holder = holder
  registry.replace(name, best)
end

-- A worker offers its definitions when it joins, and each minute after that.
function registry.offer(name, new)
  local old = registry.get(name)
  if config.worker and workers.get(config.worker) then
    call('HSET', keys.worker .. config.worker, 'offer:' .. name, encode(new))
    new.holder = digits[new.version] .. '|' .. config.worker
  end
  new.offered, new.replaced = clock.real, old and old.replaced or {}
  if old and old.digest ~= new.digest then
    if is_newer(old, new, old.replaced) then return registry.review(name) end
    local replaced = { old.digest }
    for _, digest in ipairs(old.replaced) do
      if digest ~= new.digest and digest ~= old.digest and #replaced < HISTORY then replaced[#replaced + 1] = digest end
    end
    new.replaced = replaced
  end
  registry.replace(name, new)
end
