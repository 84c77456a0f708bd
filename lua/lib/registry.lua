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

-- A window closes. The list's first item says which kind it is, so that it outlives a changed definition.
function fire.g(window)
  local payloads = call('LRANGE', P .. 'window:' .. window, 0, -1)
  call('UNLINK', P .. 'window:' .. window)
  local kind = table.remove(payloads, 1)
  if kind then
    start((unpair(window)), kind == 'batch' and '[' .. table.concat(payloads, ',') .. ']' or payloads[1])
  end
end

local function collect(window, rule, payload)
  local key, timer, kind = P .. 'window:' .. window, 'g|' .. window, rule.size and 'batch' or 'debounce'
  local closes = call('ZSCORE', P .. 'timers', timer)
  if closes and (tonumber(closes) <= clock.exact or call('LINDEX', key, 0) ~= kind) then
    fire.g(window)
    closes = false
  end
  if not closes then call('RPUSH', key, kind) end
  if closes and kind == 'debounce' then call('RPOP', key) end
  if call('RPUSH', key, payload) > (rule.size or 2) then
    timers.clear(timer)
    fire.g(window)
  elseif not closes or kind == 'debounce' then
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
