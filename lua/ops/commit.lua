-- commit: everything that a run's owner writes.
--
-- count    numbers the commits of one claim       handled  the last sequence number that the owner has
-- proof    the last outcome that it has, as [name, n, ended]
-- seen     the highest outcome delivered to code  list     the commands that those deliveries caused
-- state    busy; idle (suspended and warm); park; or release (hand back as ready)
-- Returns false if the owner is stale. Going idle or parking is skipped if the owner is behind.

-- After a failover or a restart without fsync, the owner can know of things that Redis has lost.
local function diverged(run, count, handled, proof)
  if count > run.commits + 1 or handled > run.seq then return true end
  if not proof or proof[2] == run.seq and proof[3] == run.updated then return false end
  local entry = journal.get(run, proof[1])
  return not (entry and (entry.status == 'CANCELLED' or entry.n == proof[2] and entry.ended == proof[3]))
end

-- A short command can move a large value, as a wait does that finds a buffered signal. So this may stop
-- early and return false. `run.applied` then says where to go on when the same commit is sent again.
local function apply(run, list)
  local first = run.applied and run.applied.token == run.token and run.applied.commands + 1 or 1
  run.applied = nil
  for i = first, #list do
    if i > first and work.bytes_left <= 0 and run.owner then
      run.applied = { token = run.token, commands = i - 1 }
      return false
    end
    if work.left < 4 then work.left = 4 end
    commands[list[i][1]](run, unpack(list[i], 2))
  end
  return true
end

function ops.commit(id, claim, count, handled, proof, seen, state, list)
  if
    state == 'busy'
    and seen
    and #list == 1
    and list[1][1] == 'step'
    and list[1][3] == 'COMPLETED'
    and step_commit.try(id, claim, count, handled, proof, seen, unpack(list[1]))
  then
    return true
  end
  local run = runs.get(id)
  if not run or run.token ~= claim then
    if run and run.warm and run.warm.claim == claim then owners.forget_warm(run) end
    if workers.get(config.worker) then workers.tell(config.worker, encode({ 'drop', id, claim })) end
    return false
  end
  if count <= run.commits then return true end
  if diverged(run, count, handled, proof) then
    owners.release(run)
    ready.add(run)
    return false
  end
  runs.touch(run)
  local seen_before = run.seen
  run.commits = count
  if seen then
    if run.crashes and seen > (run.seen or 0) then commands.progress(run) end
    run.seen = seen
  end
  local ok, outcome = xpcall(function()
    return apply(run, list)
  end, locate)
  if not ok then
    owners.release(run)
    if run.ended then error(outcome, 0) end
    lifecycle.pause(run, 'code-error', encode({ type = 'RDurableError', message = errors.text(outcome) }))
    return false
  elseif not outcome then
    run.commits, run.seen = count - 1, seen_before
    owners.set_busy(run, true)
    return AGAIN
  end
  if run.token == claim then flush(limits) end
  if run.token ~= claim then return true end
  if state == 'release' then
    owners.release(run)
    ready.add(run)
  elseif state == 'busy' or handled ~= run.seq then
    owners.set_busy(run, true)
  elseif state == 'park' then
    owners.release(run)
  else
    owners.set_busy(run, false)
  end
  return true
end
