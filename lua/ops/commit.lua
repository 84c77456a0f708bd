-- commit: everything that a run's owner writes.
--
-- count    numbers the commits of one claim       handled  the last sequence number that the owner has
-- proof    the last outcome that it has, as [name, n, ended]
-- seen     the highest outcome delivered to code  list     the commands that those deliveries caused
-- state    busy; idle (suspended and warm); park; or release (hand back as ready)
-- Returns false if the owner is stale. Going idle or parking is skipped if the owner is behind.

-- After a failover or a restart without fsync, the owner can know of things that Redis has lost.
local function diverged(r, count, handled, proof)
  if count > r.commits + 1 or handled > r.seq then return true end
  if not proof or proof[2] == r.seq and proof[3] == r.updated then return false end
  local e = journal.get(r, proof[1])
  return not (e and (e.status == 'CANCELLED' or e.n == proof[2] and e.ended == proof[3]))
end

-- A short command can move a large value, as a wait does that finds a buffered signal. So this may stop
-- early and return false. `r.applied` then says where to go on when the same commit is sent again.
local function apply(r, list)
  local first = r.applied and r.applied.token == r.token and r.applied.commands + 1 or 1
  r.applied = nil
  for i = first, #list do
    if i > first and work.bytes_left <= 0 and r.owner then
      r.applied = { token = r.token, commands = i - 1 }
      return false
    end
    if work.left < 4 then work.left = 4 end
    commands[list[i][1]](r, unpack(list[i], 2))
  end
  return true
end

function ops.commit(id, token, count, handled, proof, seen, state, list)
  if state == 'busy' and seen and #list == 1 and list[1][1] == 'step' and list[1][3] == 'COMPLETED'
    and quick.commit(id, token, count, handled, proof, seen, unpack(list[1])) then
    return true
  end
  local r = runs.get(id)
  if not r or r.token ~= token then
    if workers.get(config.worker) then workers.tell(config.worker, encode({ 'drop', id, token })) end
    return false
  end
  if count <= r.commits then return true end
  if diverged(r, count, handled, proof) then
    owners.release(r)
    ready.add(r)
    return false
  end
  runs.touch(r)
  local seen_before = r.seen
  r.commits = count
  if seen then
    if r.crashes and seen > (r.seen or 0) then commands.progress(r) end
    r.seen = seen
  end
  local ok, outcome = pcall(apply, r, list)
  if not ok then
    owners.release(r)
    if r.ended then error(outcome) end
    lifecycle.pause(r, 'code-error', encode({ type = 'RDurableError', message = tostring(outcome) }))
    return false
  elseif not outcome then
    r.commits, r.seen = count - 1, seen_before
    owners.set_busy(r, true)
    return AGAIN
  end
  if r.token ~= token then return true end
  flush(limits)
  if state == 'release' then
    owners.release(r)
    ready.add(r)
  elseif state == 'busy' or handled ~= r.seq then
    owners.set_busy(r, true)
  elseif state == 'park' then
    owners.release(r)
  else
    owners.set_busy(r, false)
  end
  return true
end

function commands.progress(r)
  r.crashes, r.suspect = nil, nil
  owners.end_trial(r)
end

-- Workflow code has the entry's signal. `misfit` notes that it saw a PayloadError instead.
function commands.take(r, name, misfit)
  call('SREM', waits.key(r), name)
  local e = misfit and journal.get(r, name)
  if e then
    e.misfit = true
    journal.put(r, e)
  end
end

function commands.abandon(r, name, with_child)
  local e = journal.get(r, name)
  if not e then return end
  local started = e.open -- after a conflict, the id is another run's
  waits.abandon(r, e)
  if with_child and started then children.give_up(e) end
end

function commands.log(r, lines)
  for i, line in ipairs(lines) do lines[i] = encode({ clock.now, line[1], line[2] }) end
  local extra = call('RPUSH', P .. 'logs:' .. r.id, unpack(lines)) - 1000
  if extra > 0 then
    call('LTRIM', P .. 'logs:' .. r.id, digits[extra], '-1')
    r.trimmed = (r.trimmed or 0) + extra -- so that a reader's place in the log holds still
  end
end

-- The attempts that were in flight are recorded, so the cancellation takes its place after them.
function commands.number_cancel(r)
  if not r.cancel or r.cancel.n then return end
  r.cancel.n, r.cancel.at = r.seq + 1, clock.now
  owners.wake_for_record(r)
end

-- The body has raised and its undos are running, so a replay is expected to raise too.
function commands.failing(r)
  r.failing = true
end

-- A cancellation that the pass had not heard of gets a pass of its own.
function commands.code_error(r, problem, knew_of_cancel)
  if r.cancel and not knew_of_cancel then return end
  lifecycle.pause(r, 'code-error', problem)
end

-- `spare` begins the names of results that a retry keeps although they follow the cut.
function commands.finish(r, status, text, cut, spare)
  if spare then r.spare = spare end
  lifecycle.finish(r, status, text, cut or nil)
end

-- Refused while a cancellation is undelivered: the run replays and meets it.
function commands.continue_as_new(r, input)
  if r.cancel and not (r.cancel.n and r.cancel.n <= r.seen) then
    owners.release(r)
    ready.add(r)
  else
    lifecycle.continue_as_new(r, input)
  end
end
