-- commit: everything that a run's owner writes.
--
-- count    numbers the commits of one claim       handled  the last sequence number that the owner has
-- proof    the last outcome that it has, as [name, n, ended]
-- seen     the highest outcome delivered to code  list     the commands that those deliveries caused
-- state    busy; idle (suspended and warm); park; or release (hand back as ready)
-- Returns false if the owner is stale, and for a list with `ahead` in it the time of that result.
-- Going idle or parking is skipped if the owner is behind.

-- After a failover or a restart without fsync, the owner can know of things that Redis has lost.
local function diverged(run, count, handled, proof)
  if count > run.commits + 1 or handled > run.seq then return true end
  if not proof or proof[2] == run.seq and proof[3] == run.updated then return false end
  local entry = journal.get(run, proof[1])
  return not (entry and (entry.status == 'CANCELLED' or entry.n == proof[2] and entry.ended == proof[3]))
end

-- The time of a result that went ahead, if it is among the first `count` commands, which have been applied.
local function applied_ahead(run, list, count)
  for i = 1, count do
    if list[i][1] == 'ahead' then return journal.get(run, list[i][5][2]).ended end
  end
end

-- Returns what the commit does. A short command can move a large value, as a wait does that finds a buffered
-- signal. So this may stop early with AGAIN, and `run.applied` says where to go on when the commit is resent.
local function apply(run, list)
  local first = run.applied and run.applied.token == run.token and run.applied.commands + 1 or 1
  local reply = applied_ahead(run, list, first - 1) or true
  run.applied = nil
  for i = first, #list do
    if i > first and work.bytes_left <= 0 and run.owner then
      run.applied = { token = run.token, commands = i - 1 }
      return AGAIN
    end
    if work.left < 4 then work.left = 4 end
    local result = commands[list[i][1]](run, unpack(list[i], 2))
    if list[i][1] == 'ahead' then reply = result end
    if not reply then break end
  end
  return reply
end

function ops.commit(id, claim, count, handled, proof, seen, state, list)
  if state == 'busy' and seen and #list == 1 and list[1][1] == 'ahead' and not list[1][4] then
    if step_commit.try(id, claim, count, handled, proof, seen, unpack(list[1][5])) then return clock.now, digits[clock.now] end
  end
  local run = runs.get(id)
  if not run or run.token ~= claim then
    if run and run.warm and run.warm.claim == claim then owners.forget_warm(run) end
    if workers.get(config.worker) then workers.tell(config.worker, encode({ 'drop', id, claim })) end
    return false
  end
  if count <= run.commits then return applied_ahead(run, list, #list) or true end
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
  elseif outcome == AGAIN then
    run.commits, run.seen = count - 1, seen_before
    owners.set_busy(run, true)
    return AGAIN
  end
  if run.token == claim then flush(limits) end
  local json = outcome and outcome ~= true and digits[outcome] or nil
  if run.token ~= claim then return outcome, json end
  if json then handled = handled + 1 end -- the owner has that result too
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
  return outcome, json
end
