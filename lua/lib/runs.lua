-- Run records. A batch reads each once, changes it in place and writes it back at the end, when its
-- status is derived and its indexes and watchers are brought up to date.
--
-- run:<id>                  the record, as JSON
-- data:<id>                 hash: input, output, error, and `=<key>` for each published value
-- runs:<status>:<workflow>  sorted set by creation stamp      names  set of workflows that have runs
local cache, dirty, order, changed, named = {}, {}, {}, {}, {}

local LARGEST_PUSHED, TIME_TO_FETCH = 8 * 1024, 60000 -- bytes, milliseconds

runs.STATUSES = { 'pending', 'running', 'suspended', 'paused', 'completed', 'failed', 'cancelled' }

function runs.get(id)
  local r = cache[id]
  if r == nil then
    local text = call('GET', P .. 'run:' .. id)
    r = text and decode(text)
    cache[id] = r
  end
  return r
end

function runs.is_loaded(id)
  return cache[id] ~= nil
end

function runs.need(id)
  return runs.get(id) or refuse('RunNotFoundError', 'there is no run "' .. id
    .. '". Check the id and the namespace; an ended run is removed after its retention.')
end

function runs.need_live(id)
  local r = runs.need(id)
  if r.ended then refuse('RunClosedError', 'run "' .. id .. '" has already ended (' .. r.ended .. ').') end
  return r
end

local function mark(r)
  if not dirty[r] then
    dirty[r] = true
    order[#order + 1] = r
  end
end

function runs.touch(r)
  changed[r] = true
  mark(r)
end

function runs.add(r)
  cache[r.id] = r
  runs.touch(r)
end

function runs.index(status, workflow)
  return P .. 'runs:' .. status .. ':' .. workflow
end

function runs.remove(r)
  cache[r.id] = false
  call('DEL', P .. 'run:' .. r.id)
  if r.status then call('ZREM', runs.index(r.status, r.workflow), r.id) end
  local indexes = {}
  for i, status in ipairs(runs.STATUSES) do indexes[i] = runs.index(status, r.workflow) end
  if call('EXISTS', unpack(indexes)) == 0 then call('SREM', P .. 'names', r.workflow) end
end

-- The output or the error of an ended run.
function runs.outcome(r)
  return call('HGET', P .. 'data:' .. r.id, r.ended == 'completed' and 'output' or 'error')
end

-- Has the client told once, when the run ends or, with `any`, when it next changes.
function runs.watch(r, client, any)
  local watchers, count = r.watchers or {}, 0
  if watchers[client] == 'any' or watchers[client] and not any then return end
  for _ in pairs(watchers) do count = count + 1 end
  if count % 16 == 15 then
    for other in pairs(watchers) do
      if not workers.listening(other) then watchers[other] = nil end
    end
  end
  watchers[client] = any and 'any' or 'end'
  r.watchers = watchers
  mark(r)
end

-- A large outcome is left for the client to fetch, and so is one that replicas must have first. Retention
-- then leaves it the time to do so.
local function notice(r)
  if not r.ended then return encode({ r.id }) end
  local size = call('HSTRLEN', P .. 'data:' .. r.id, r.ended == 'completed' and 'output' or 'error')
  if size <= LARGEST_PUSHED and not config.replicas then return encode({ r.id, r.ended, runs.outcome(r) }) end
  call('ZADD', P .. 'expiries', 'XX', 'GT', digits[clock.now + TIME_TO_FETCH], 'r|' .. r.id)
  return encode({ r.id })
end

function runs.tell_watchers(r)
  local message
  for client, mode in pairs(r.watchers) do
    if r.ended or mode == 'any' then
      message = message or notice(r)
      workers.tell(client, message)
      r.watchers[client] = nil
    end
  end
  if not next(r.watchers) then r.watchers = nil end
end

function runs.status(r)
  return r.ended or r.paused and 'paused' or r.busy and 'running'
    or (r.queue or r.start_at) and 'pending' or 'suspended'
end

-- Writes the record back, unless the run was removed, and returns it as JSON. `stepping` says that
-- its next change may well be a step's result.
function runs.save(r, stepping)
  dirty[r] = false
  if changed[r] then
    r.updated = clock.now
    if r.watchers then runs.tell_watchers(r) end
  end
  if cache[r.id] ~= r then return end
  local status = runs.status(r)
  if status ~= r.status then
    if r.status then
      call('ZREM', runs.index(r.status, r.workflow), r.id)
    elseif not named[r.workflow] and not r.hidden then
      named[r.workflow] = call('SADD', P .. 'names', r.workflow)
    end
    call('ZADD', runs.index(status, r.workflow), r.stamp, r.id)
    r.status = status
  end
  local text = stepping and r.busy and quick.encode(r) or encode(r)
  call('SET', P .. 'run:' .. r.id, text)
  return text
end

function runs.flush()
  for i = 1, #order do
    if dirty[order[i]] then runs.save(order[i], config.worker) end
  end
end
