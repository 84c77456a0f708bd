-- The life of a wait: it opens, then is settled, timed out or abandoned (abandon.lua), once.
--
-- open:<generation>:<id>  set of entries that are open, or hold a signal or event that code has not taken yet
-- waiters:<token>         sorted set of references, longest waiting first. A token starts s| for a
--                         signal, r| if it is reserved to a run, e| for an event's bucket, c| for a
--                         child, l| for a limit (in the order of limit_lines.lua) and p| for approvals.

function waits.join(run, entry)
  local ref = journal.ref(run, entry.name)
  if entry.kind == 'step' then return limits.join(run, entry, ref) end
  call('ZADD', keys.waiters .. entry.token, clock.stamp(), ref)
end

function waits.open(run, entry)
  entry.open = true
  call('SADD', keys.open(run), entry.name)
  if entry.token then waits.join(run, entry) end
  if entry.wake and not entry.remote then timers.set(TIMER.wake_wait .. journal.ref(run, entry.name), entry.wake) end
  if entry.group then
    run.groups = run.groups or {}
    run.groups[entry.group] = (run.groups[entry.group] or 0) + 1
  end
  journal.put(run, entry)
end

-- Removes the entry's waiter and timer.
function waits.detach(run, entry, generation)
  if not entry.open then return end
  entry.open = nil
  local ref = journal.ref(run, entry.name, generation)
  if entry.token and entry.kind == 'step' then
    limits.leave(run, entry, ref)
  elseif entry.token then
    call('ZREM', keys.waiters .. entry.token, ref)
  end
  if entry.token and entry.shape then events.left(entry) end
  if entry.wake then timers.clear(TIMER.wake_wait .. ref) end
  local members = entry.group and not generation and run.groups and run.groups[entry.group]
  if members then run.groups[entry.group] = members > 1 and members - 1 or nil end
end

-- `origin` is what it takes to give the value back, if it is a signal or an event.
function waits.settle(run, entry, status, text, origin)
  if origin and not entry.open then
    call('SADD', keys.open(run), entry.name)
  elseif entry.open and not origin then
    call('SREM', keys.open(run), entry.name)
  end
  waits.detach(run, entry)
  entry.status, entry.ended = status, clock.now
  if origin then entry.origin = origin end
  entry.error, entry.expects, entry.refused = nil, nil, nil
  if text then entry[status == 'FAILED' and 'error' or 'output'] = text end
  if entry.kind == 'approval' then waits.remember(run, entry) end
  if origin and entry.kind == 'request' then call('SADD', keys.unanswered .. run.id, entry.name) end
  -- A parked run that needs a whole group's results is woken by the last of them, not by each.
  local early = entry.group
    and run.groups
    and run.groups[entry.group]
    and not (entry.fail_fast and status ~= 'COMPLETED')
  journal.announce(run, entry, early)
  if status == 'TIMED_OUT' and entry.own then children.give_up(entry) end
end

-- Lets a step that was backing off, or queueing for a limit, make its next attempt.
function waits.release_step(run, entry)
  waits.detach(run, entry)
  entry.open = true
  entry.due = true
  attempts.release(entry)
  entry.token = nil
  entry.wake = nil
  journal.announce(run, entry)
end

-- The longest waiter on a token whose deadline had not passed at `at`; overdue ones are timed out.
-- The third result is true if the allowance ran out before one was found.
function waits.next(token, at)
  local key = keys.waiters .. token
  while true do
    local ref = call('ZRANGE', key, '0', '0')[1]
    if not ref then return end
    if work.left <= 0 then return nil, nil, true end
    local run, entry = journal.find(ref)
    if not entry then
      call('ZREM', key, ref)
    elseif entry.wake and entry.wake <= at then
      waits.settle(run, entry, 'TIMED_OUT')
    else
      return run, entry
    end
    work.left = work.left - 1
  end
end

function fire.wake_wait(ref)
  local run, entry = journal.find(ref)
  if not entry then return end
  if entry.kind == 'step' then
    waits.release_step(run, entry)
  elseif entry.kind == 'event' then
    events.time_out(entry, ref)
  elseif entry.token and call('EXISTS', keys.signals .. entry.token) == 1 then
    -- The handshake is unfinished, and the signal may have been in time.
    timers.job(TIMER.wake_wait .. ref)
    fire.match_signals(entry.token)
  else
    waits.settle(run, entry, entry.kind == 'sleep' and 'COMPLETED' or 'TIMED_OUT')
  end
end
