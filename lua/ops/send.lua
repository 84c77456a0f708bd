-- Operations that bring work in. A full Redis refuses them.

local function existing(spec)
  local r = runs.get(spec.id)
  if r and r.workflow ~= spec.workflow then
    refuse('RunConflictError', 'run "' .. spec.id .. '" already exists, as a run of ' .. r.workflow .. ', not '
      .. spec.workflow .. '. Choose another run_id.')
  end
  return r
end

-- Returns whether the run was created. `client` is told when a new run ends.
function ops.start(spec, input, client)
  if existing(spec) then return false end
  lifecycle.create(spec, input)
  if client then runs.watch(spec, client) end
  return true
end

ops.signal = signals.deliver

function ops.signal_with_start(spec, input, token, payload, id, ttl)
  local r = existing(spec)
  if timers.seen('s|' .. token, id) then return false end
  if r then runs.need_live(r.id) end
  signals.deliver(token, payload, id, ttl)
  if not r then lifecycle.create(spec, input) end
  return not r
end

-- Returns false, having helped with it, while a chunked job on this event is under way: the caller
-- sends again, and so gets a true count.
function ops.publish(event, payload, fields, id, buffer)
  return fire.e(event) and events.publish(event, payload, fields, id, buffer) or false
end

-- Starts the hidden run that validates an update, on the version of the run that it is for.
function ops.update(id, spec, input, client)
  local r = runs.need_live(id)
  spec.workflow, spec.version = spec.workflow .. r.workflow, r.version
  return ops.start(spec, input, client)
end

-- Queues an operation for an entity, whose run starts with its first one. `to` is where the reply goes.
function ops.operate(id, workflow, request, to)
  local spec = { id = id, workflow = workflow }
  if existing(spec) then runs.need_live(id) else lifecycle.create(spec, 'null') end
  signals.send(signals.reserved(id, 'u|operation'), '[' .. request .. ',' .. (to and encode(to) or 'null') .. ']')
end
