-- Messages from other partitions for the runs, tokens and schedules that live here. Each handler is given the
-- source first. Those for shadows are in receive_shadows.lua.

local function find(id, name, asking)
  local run = runs.get(id)
  local entry = run and journal.get(run, name)
  if entry and entry.asking == asking and not journal.VOID[entry.status] then return run, entry end
end

function receive.opened(_, id, name, asking)
  local run, entry = find(id, name, asking)
  if not entry or entry.remote ~= 'sent' then return end
  remote.move_on(run, entry, 'open')
  journal.put(run, entry)
end

-- `result` has the shadow entry's name, asking, status, text, token, origin and held.
function receive.outcome(home, id, result)
  local run, entry = find(id, result.name, result.asking)
  if not (entry and entry.remote) then
    -- The home has usually been told already, but not if a failover has set one of the two back.
    local tie = { id = id, name = result.name, asking = result.asking, signal = result.origin and result.origin.stamp }
    if result.origin or result.held then ties.correct_shadow(home, tie) end
    return
  end
  remote.move_on(run, entry, nil)
  if entry.kind == 'step' then return remote.let_step_go(run, entry, result.held) end
  if result.origin then result.origin.token = result.token end
  waits.settle(run, entry, result.status, result.text, result.origin)
end

function receive.child_ended(_, id, stamp, child_id)
  local run = runs.get(id)
  if run and run.stamp == stamp then children.note_own_ending(run, child_id) end
end

function receive.start(_, spec, input)
  local run = runs.get(spec.id)
  if not run then
    lifecycle.create(spec, input)
  elseif spec.scheduled and run.ended then
    schedules.tell_of(run)
  end
end

function receive.archive_on()
  if not stamped.archive then archive.switch_on() end
end

function receive.signal(_, token, payload, id, ttl)
  signals.deliver(token, payload, id, ttl)
end

function receive.scheduled_run(_, workflow, state)
  schedules.note_last(workflow, state)
end
