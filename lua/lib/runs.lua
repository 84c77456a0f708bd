-- Run records. A batch reads each once, changes it in place and writes it back at the end, when its
-- status is derived and its indexes and watchers are brought up to date.
--
-- run:<id>                  the record, as JSON
-- data:<id>                 hash: input, output, error, and `=<key>` for each published value
-- runs:<status>:<workflow>  sorted set by creation stamp      names  set of workflows that have runs
local cache, dirty, order, changed, named = {}, {}, {}, {}, {}
local stored = { input = {}, output = {}, error = {} } -- by run, what this batch has put

runs.LARGEST_PUSHED = 8 * 1024 -- bytes
runs.TIME_TO_FETCH = 60000 -- milliseconds

runs.STATUSES = { 'pending', 'running', 'suspended', 'paused', 'completed', 'failed', 'cancelled' }

function runs.get(id)
  local run = cache[id]
  if run == nil then
    local text = call('GET', keys.run .. id)
    run = text and decode(text)
    cache[id] = run
  end
  return run
end

function runs.is_loaded(id)
  return cache[id] ~= nil
end

function runs.need(id)
  local run = runs.get(id)
  if run then return run end
  local ended = stamped.archive and 'an ended run moves to the archive, which the `archive` setting lets you read.'
    or 'an ended run is removed after its retention.'
  refuse('RunNotFoundError', 'there is no run "' .. id .. '". Check the id and the namespace; ' .. ended)
end

function runs.need_live(id)
  local run = runs.need(id)
  if run.ended then refuse('RunClosedError', 'run "' .. id .. '" has already ended (' .. run.ended .. ').') end
  return run
end

-- The run that a caller has been waiting for, which may have been replaced. Without `incarnation`, the current one.
function runs.awaited(id, incarnation)
  local run = runs.get(id)
  if not incarnation or run and (run.incarnation or 0) == incarnation then return runs.need(id) end
  return runs.need_replaced(id, incarnation)
end

function runs.data_key(run)
  return run.replaced and runs.replaced_data_key(run) or keys.data .. run.id
end

local function mark(run)
  if not dirty[run] then
    dirty[run] = true
    order[#order + 1] = run
  end
end

-- For a change that is no news to callers, so `updated` stays.
runs.save_later = mark

function runs.touch(run)
  changed[run] = true
  mark(run)
end

function runs.add(run)
  cache[run.id] = run
  runs.touch(run)
end

function runs.remove(run)
  cache[run.id], named[run.workflow] = false, nil
  call('DEL', keys.run .. run.id)
  if run.ties then ties.remove(run) end
  if run.real then return end
  if run.status then call('ZREM', keys.runs(run.status, run.workflow), run.id) end
  local indexes = {}
  for i, status in ipairs(runs.STATUSES) do
    indexes[i] = keys.runs(status, run.workflow)
  end
  if call('EXISTS', unpack(indexes)) == 0 then call('SREM', keys.names, run.workflow) end
end

-- Stores the run's input, output or error. The same batch mostly sends it on, and need not read it back.
function runs.put(run, field, text)
  call('HSET', keys.data .. run.id, field, text)
  stored[field][run] = text
end

function runs.read(run, field)
  return stored[field][run] or call('HGET', runs.data_key(run), field)
end

function runs.size(run, field)
  local text = stored[field][run]
  return text and #text or call('HSTRLEN', runs.data_key(run), field)
end

-- The output or the error of an ended run.
function runs.outcome(run)
  return runs.read(run, run.ended == 'completed' and 'output' or 'error')
end

-- Has the client told once, when the run ends or, with `any`, when it next changes.
function runs.watch(run, client, any)
  local watchers, count = run.watchers or {}, 0
  if watchers[client] == 'any' or watchers[client] and not any then return end
  for _ in pairs(watchers) do
    count = count + 1
  end
  if count % 16 == 15 then
    for other in pairs(watchers) do
      if not workers.listening(other) then watchers[other] = nil end
    end
  end
  watchers[client] = any and 'any' or 'end'
  run.watchers = watchers
  mark(run)
end

-- A large outcome is left for the client to fetch, and so is one that replicas must have first. Retention
-- then leaves it the time to do so.
local function notice(run)
  if not run.ended then return encode({ run.id }) end
  local size = runs.size(run, run.ended == 'completed' and 'output' or 'error')
  if size <= runs.LARGEST_PUSHED and not config.replicas then
    return encode({ run.id, run.ended, runs.outcome(run), run.incarnation })
  end
  call('ZADD', keys.expiries, 'XX', 'GT', digits[clock.now + runs.TIME_TO_FETCH], TIMER.remove_run .. run.id)
  return encode({ run.id })
end

function runs.tell_watchers(run)
  local message
  for client, mode in pairs(run.watchers) do
    if run.ended or mode == 'any' then
      message = message or notice(run)
      workers.tell(client, message)
      run.watchers[client] = nil
    end
  end
  if not next(run.watchers) then run.watchers = nil end
end

function runs.status(run)
  return run.ended
    or run.paused and 'paused'
    or (run.busy or run.unconfirmed) and 'running'
    or (run.queue or run.start_at or run.returning) and 'pending'
    or 'suspended'
end

-- Writes the record back, unless the run was removed, and returns it as JSON. `stepping` says that
-- its next change may well be a step's result.
function runs.save(run, stepping)
  dirty[run] = false
  if changed[run] then
    if not run.ended or run.ended ~= run.status then run.updated = clock.now end -- it stays at the time of ending
    if run.watchers then runs.tell_watchers(run) end
  end
  if cache[run.id] ~= run then return end
  local status = runs.status(run)
  if status ~= run.status and not run.real then
    if run.status then
      call('ZREM', keys.runs(run.status, run.workflow), run.id)
    elseif not named[run.workflow] and not run.hidden then
      named[run.workflow] = call('SADD', keys.names, run.workflow)
    end
    call('ZADD', keys.runs(status, run.workflow), run.stamp, run.id)
    run.status = status
  end
  local text = stepping and run.busy and step_commit.encode(run) or encode(run)
  call('SET', keys.run .. run.id, text)
  return text
end

function runs.flush()
  for i = 1, #order do
    if dirty[order[i]] then runs.save(order[i], config.worker) end
  end
end
