-- The handshake: sending settles the longest waiter or buffers; waiting takes from the buffer or
-- registers. Both happen inside one script, so no wake falls between them.

-- A token that belongs to one run, and that no user can send to.
function signals.reserved(id, purpose)
  return 'r|' .. pair(id, purpose)
end

-- The stored form of a token that a user gave.
function signals.public(token)
  return token:sub(1, #MINTED_PREFIX) == MINTED_PREFIX and minted.token(token) or 's|' .. token
end

-- Returns the id of the run that the signal reached, if any. An origin with a stamp is a give-back.
function signals.send(token, payload, origin)
  origin = origin or {}
  local returning = origin.stamp ~= nil
  if origin.expires and origin.expires <= clock.now and returning then return end
  origin.stamp = origin.stamp or clock.stamp()
  local run, entry, unfinished
  if call('EXISTS', keys.signals .. token) == 0 then
    run, entry, unfinished = waits.next(token, clock.exact)
  end
  if entry then
    waits.settle(run, entry, 'COMPLETED', payload, origin)
    return run.id
  end
  signals.buffer(token, payload, origin, returning)
  if unfinished then timers.job(TIMER.match_signals .. token) end
end

function signals.wait(run, entry)
  if entry.late then return waits.open(run, entry) end -- its timeout finds a signal that was in time
  local payload, origin, unfinished = signals.take(entry.token)
  if payload then return waits.settle(run, entry, 'COMPLETED', payload, origin) end
  waits.open(run, entry)
  if unfinished then timers.job(TIMER.match_signals .. entry.token) end
end

-- Finishes a handshake that a crowd of overdue waiters or expired signals held up. A waiter's deadline
-- is held against the time at which the signal was sent.
function fire.match_signals(token)
  while work.left > 0 do
    local stamp, expires = (call('LINDEX', keys.signals .. token, 0) or ''):match('^(%d+)|(%d*)')
    if not stamp then return end
    if expires ~= '' and tonumber(expires) <= clock.now then
      signals.pop(token)
    else
      local run, entry, unfinished = waits.next(token, stamp / 1000)
      if not entry and not unfinished then return end
      if entry then waits.settle(run, entry, 'COMPLETED', signals.pop(token)) end
    end
    work.left = work.left - 1
  end
  timers.job(TIMER.match_signals .. token)
end

-- A public send. Returns the delivery's status and the run that it reached.
function signals.deliver(token, payload, id, ttl)
  if id and timers.seen('s|' .. token, id) then return { 'duplicate' } end
  local stored = signals.public(token)
  if id then timers.remember('s|' .. token, id) end
  local reached = signals.send(stored, payload, { expires = ttl and clock.now + ttl or nil })
  return { reached and 'delivered' or 'buffered', reached }
end
