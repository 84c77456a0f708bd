-- The life of a wait: it opens, then is settled, timed out or abandoned (abandon.lua), once.
--
-- open:<generation>:<id>  set of entries that are open, or hold a signal or event that code has not taken yet
-- waiters:<token>         sorted set of references, longest waiting first. A token starts s| for a
--                         signal, r| if it is reserved to a run, e| for an event's bucket, c| for a
--                         child, l| for a limit and p| for approvals.
function waits.key(r, generation)
  return P .. 'open:' .. digits[generation or r.generation] .. ':' .. r.id
end

function waits.join(r, e)
  call('ZADD', P .. 'waiters:' .. e.token, clock.stamp(), journal.ref(r, e.name))
end

function waits.open(r, e)
  e.open = true
  call('SADD', waits.key(r), e.name)
  if e.token then waits.join(r, e) end
  if e.wake then timers.set('w|' .. journal.ref(r, e.name), e.wake) end
  if e.group then
    r.groups = r.groups or {}
    r.groups[e.group] = (r.groups[e.group] or 0) + 1
  end
  journal.put(r, e)
end

-- Removes the entry's waiter and timer.
function waits.detach(r, e, generation)
  if not e.open then return end
  e.open = nil
  local ref = journal.ref(r, e.name, generation)
  if e.token then call('ZREM', P .. 'waiters:' .. e.token, ref) end
  if e.token and e.shape then events.left(e) end
  if e.wake then timers.clear('w|' .. ref) end
  local members = e.group and not generation and r.groups and r.groups[e.group]
  if members then r.groups[e.group] = members > 1 and members - 1 or nil end
end

-- `origin` is what it takes to give the value back, if it is a signal or an event.
function waits.settle(r, e, status, text, origin)
  if origin and not e.open then
    call('SADD', waits.key(r), e.name)
  elseif e.open and not origin then
    call('SREM', waits.key(r), e.name)
  end
  waits.detach(r, e)
  e.status, e.ended = status, clock.now
  if origin then e.origin = origin end
  if e.error then e.error = nil end
  if text then e[status == 'FAILED' and 'error' or 'output'] = text end
  if e.kind == 'approval' then waits.remember(r, e) end
  -- A parked run that needs a whole group's results is woken by the last of them, not by each.
  local early = e.group and r.groups and r.groups[e.group] and not (e.fail_fast and status ~= 'COMPLETED')
  journal.announce(r, e, early)
  if status == 'TIMED_OUT' and e.own then children.give_up(e) end
end

-- Lets a step that was backing off, or queueing for a limit, make its next attempt.
function waits.release_step(r, e)
  waits.detach(r, e)
  e.open, e.due, e.token, e.wake = true, true, nil, nil
  journal.announce(r, e)
end

-- The longest waiter on a token whose deadline had not passed at `at`; overdue ones are timed out.
-- The third result is true if the allowance ran out before one was found.
function waits.next(token, at)
  local key = P .. 'waiters:' .. token
  while true do
    local ref = call('ZRANGE', key, '0', '0')[1]
    if not ref then return end
    if work.left <= 0 then return nil, nil, true end
    local r, e = journal.find(ref)
    if not e then
      call('ZREM', key, ref)
    elseif e.wake and e.wake <= at then
      waits.settle(r, e, 'TIMED_OUT')
    else
      return r, e
    end
    work.left = work.left - 1
  end
end

function fire.w(ref)
  local r, e = journal.find(ref)
  if not e then return end
  if e.kind == 'step' then
    waits.release_step(r, e)
  elseif e.kind == 'event' then
    events.time_out(e, ref)
  elseif e.token and call('EXISTS', P .. 'signals:' .. e.token) == 1 then
    -- The handshake is unfinished, and the signal may have been in time.
    timers.job('w|' .. ref)
    fire.m(e.token)
  else
    waits.settle(r, e, e.kind == 'sleep' and 'COMPLETED' or 'TIMED_OUT')
  end
end
