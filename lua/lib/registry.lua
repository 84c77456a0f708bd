-- The workflow definitions that workers have offered, and the triggers that come with them.
--
-- workflows            hash: name -> {version, digest, on_event, window, retention, budget, schedule, ...}
-- triggers:<event>     set of workflow names
-- window:<pair>        list of the payloads that a debounce or a batch holds, per workflow and event
local ABANDONED_AFTER, HISTORY = 5 * 60000, 20
local cache = {}

function registry.get(name)
  if cache[name] == nil then
    local text = call('HGET', P .. 'workflows', name)
    cache[name] = text and decode(text)
  end
  return cache[name]
end

-- Stores a definition, or with none forgets the workflow.
function registry.replace(name, new)
  local old = registry.get(name)
  for _, event in ipairs(old and old.on_event or {}) do call('SREM', P .. 'triggers:' .. event, name) end
  for _, event in ipairs(new and new.on_event or {}) do call('SADD', P .. 'triggers:' .. event, name) end
  if new then call('HSET', P .. 'workflows', name, encode(new)) else call('HDEL', P .. 'workflows', name) end
  cache[name] = new or false
  registry.changed(name, new, old or nil)
end

-- A lower version, or a definition that was replaced before, is older. It takes over only once no
-- worker has offered the newer one for some minutes, which tells a rollback from a deploy in progress.
function registry.offer(name, new)
  local old = registry.get(name)
  new.offered, new.replaced = clock.real, old and old.replaced or {}
  if old and old.digest ~= new.digest then
    local older = new.version < old.version
    for _, digest in ipairs(new.replaced) do
      older = older or new.version == old.version and digest == new.digest
    end
    if older and clock.real - old.offered < ABANDONED_AFTER then return end
    local replaced = { old.digest }
    for _, digest in ipairs(new.replaced) do
      if digest ~= new.digest and #replaced < HISTORY then replaced[#replaced + 1] = digest end
    end
    new.replaced = replaced
  end
  registry.replace(name, new)
end

local function start(workflow, input)
  lifecycle.create({ id = workflow .. '-' .. clock.stamp(), workflow = workflow }, input)
end

-- A window closes. The list's first item is 0 for a debounce and the size in bytes for a batch, so the
-- window outlives a changed definition.
function fire.g(window)
  local payloads = call('LRANGE', P .. 'window:' .. window, 0, -1)
  call('UNLINK', P .. 'window:' .. window)
  local bytes = table.remove(payloads, 1)
  if bytes then
    start((unpair(window)), bytes == '0' and payloads[1] or '[' .. table.concat(payloads, ',') .. ']')
  end
end

local function collect(window, rule, payload)
  local key, timer, adds = P .. 'window:' .. window, 'g|' .. window, rule.size and #payload + 1 or 0
  local closes = call('ZSCORE', P .. 'timers', timer)
  local bytes = closes and tonumber(call('LINDEX', key, 0))
  if bytes and (tonumber(closes) <= clock.exact or (bytes > 0) ~= (adds > 0) or bytes + adds >= config.max_payload) then
    fire.g(window)
    bytes = false
  end
  if bytes then call('LSET', key, 0, bytes + adds) else call('RPUSH', key, adds) end
  if bytes == 0 then call('RPOP', key) end
  if call('RPUSH', key, payload) > (rule.size or 2) then
    timers.clear(timer)
    fire.g(window)
  elseif not bytes or bytes == 0 then
    timers.set(timer, clock.exact + rule.wait)
  end
end

-- Starts, or adds to the window of, each workflow that an event triggers. Returns how many there are.
function registry.trigger(event, payload)
  local names = call('SMEMBERS', P .. 'triggers:' .. event)
  for _, name in ipairs(names) do
    local rule = registry.get(name).window
    if rule then collect(pair(name, event), rule, payload) else start(name, payload) end
  end
  return #names
end
