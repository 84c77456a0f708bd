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

-- Takes `if_exists` out of the start, and returns whether `run` is to be replaced.
local function is_to_replace(spec, run)
  local if_exists = spec.if_exists
  spec.if_exists = nil
  if run and if_exists == 'error' then
    refuse(
      'RunConflictError',
      'run "' .. run.id .. '" already exists (' .. runs.status(run) .. '). Choose another run_id, or another if_exists.'
    )
  end
  return run and run.ended and if_exists == 'replace_ended'
end

-- Returns whether the run was created. With a `client`, which is told when a new run ends, it returns
-- [that, the run's incarnation]. A large run is replaced over several scripts, and keeps its id until the last.
function ops.start(spec, input, client)
  local run = existing(spec)
  if is_to_replace(spec, run) then
    if not lifecycle.purge(run, true) then return AGAIN end
  elseif run then
    return client and { false, run.incarnation or 0 } or false
  end
  lifecycle.create(spec, input)
  if not client then return true end
  runs.watch(spec, client)
  return { true, spec.incarnation or 0 }
end

ops.signal = signals.deliver

function ops.signal_with_start(spec, input, token, payload, id, ttl)
  local run = existing(spec)
  if timers.seen('s|' .. token, id) then return false end
  if is_to_replace(spec, run) then
    -- It may refuse, which must leave the old run alone.
    if not (config.partitions and outbox.home_elsewhere(token)) then signals.public(token) end
    if not lifecycle.purge(run, true) then return AGAIN end
    run = nil
  end
  if run then runs.need_live(run.id) end
  if not (config.partitions and remote.send(token, payload, id, ttl)) then signals.deliver(token, payload, id, ttl) end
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
  spec.metadata = run.metadata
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
