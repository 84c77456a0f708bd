-- Starts and sends that a partition decides on, for a run or a token that lives in another.

-- Creates the run at its home, unless its id is taken. `input` is JSON.
function remote.start(spec, input)
  local home = config.partitions and outbox.home_elsewhere(spec.id)
  if home then
    outbox.post(home, 'start', spec, input)
  else
    lifecycle.create(spec, input)
  end
end

-- The send of a `signal_with_start`. Returns true if the token lives elsewhere, and the signal is on its way.
function remote.send(token, payload, id, ttl)
  local home = outbox.home_elsewhere(token)
  if not home then return false end
  timers.remember('s|' .. token, id) -- here too, so that a repeat starts nothing
  outbox.post(home, 'signal', token, payload, id, ttl)
  return true
end
