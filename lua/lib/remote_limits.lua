-- A step whose limits live in another partition. The run's shadow queues there, and holds the slots.

-- That of the `{tag}` in a limit's name, or else the first partition. `wanted` lists limits as [key, rule].
local function home_of(wanted)
  local home, first
  for _, limit in ipairs(wanted) do
    local name = unpair(limit[1])
    local its_home = outbox.tag(name) and outbox.home(outbox.tag(name)) or 0
    if home and its_home ~= home then
      refuse(
        'RDurableError',
        'the limits "' .. first .. '" and "' .. name .. '" live in different partitions, so no step can have both. '
          .. 'Give their names the same {tag}, or none.'
      )
    end
    home, first = its_home, first or name
  end
  return home
end

-- Queues the step at its limits' home and returns true, unless that is here.
function remote.queue_step(run, entry, wanted)
  local home = home_of(wanted)
  if entry.remote then remote.withdraw(run, entry) end
  entry.home, entry.asking = nil, nil
  if home == config.partition then return false end
  waits.detach(run, entry)
  entry.token, entry.asking = nil, clock.stamp()
  outbox.post(home, 'limit', remote.outline(run), entry.name, entry.asking, wanted)
  remote.note_sent(run, entry, home, remote.GENERATION)
  waits.open(run, entry)
  return true
end

-- The home has let the step through, with the slots that `held` names or with none.
function remote.let_step_go(run, entry, held)
  if held and limits.can_execute(run) then
    entry.held, run.holds = held, true
    call('SADD', keys.holds .. run.id, entry.name)
  elseif held then
    remote.withdraw(run, entry)
  end
  waits.release_step(run, entry)
end
