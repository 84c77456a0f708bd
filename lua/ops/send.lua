-- Operations that bring work in. A full Redis refuses them.

local function existing(spec)
  local run = runs.get(spec.id)
  if run and run.workflow ~= spec.workflow then
    refuse(
      'RunConflictError',
      'run "'
        .. spec.id
        .. '" already exists, as a run of '
        .. run.workflow
        .. ', not '
        .. spec.workflow
        .. '. Choose another run_id.'
    )
  end
  return run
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
  local run = existing(spec)
  if timers.seen('s|' .. token, id) then return false end
  if run then runs.need_live(run.id) end
  signals.deliver(token, payload, id, ttl)
  if not run then lifecycle.create(spec, input) end
  return not run
end

-- Returns false, having helped with it, while a chunked job on this event is under way: the caller
-- sends again, and so gets a true count.
function ops.publish(event, payload, fields, id, buffer)
  return fire.drain_event_tasks(event) and events.publish(event, payload, fields, id, buffer) or false
end

-- Starts the hidden run that validates an update, on the version of the run that it is for.
function ops.update(id, spec, input, client)
  local run = runs.need_live(id)
  spec.workflow, spec.version = spec.workflow .. run.workflow, run.version
  return ops.start(spec, input, client)
end

-- Queues an operation for an entity, whose run starts with its first one. `to` is where the reply goes.
function ops.operate(id, workflow, request, to)
  local spec = { id = id, workflow = workflow }
  if existing(spec) then
    runs.need_live(id)
  else
    lifecycle.create(spec, 'null')
  end
  signals.send(signals.reserved(id, 'u|operation'), '[' .. request .. ',' .. (to and encode(to) or 'null') .. ']')
end
