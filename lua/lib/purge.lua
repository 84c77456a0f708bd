-- Removing an ended run, when it is deleted or its retention is over.

-- Drops the buffers of the run's own tokens whose purpose starts with `purpose`. Returns false if more may remain.
function lifecycle.drop_reserved(run, purpose)
  local tokens = call('SRANDMEMBER', keys.reserved .. run.id, 200)
  for _, token in ipairs(tokens) do
    if select(2, unpair(token:sub(3))):sub(1, #purpose) == purpose then signals.drop(token) end
  end
  work.left = work.left - #tokens / 2
  return #tokens < 200
end

local function drop_streams(run)
  return not run.streams or streams.drop(streams.owner(run))
end

-- Removes an ended run. Returns false if there was too much for one go and it must be called again.
-- `replacing` keeps its ending for those who were waiting for it, as a new run is about to take its id.
function lifecycle.purge(run, replacing)
  waits.close(run, run.closing and next(run.closing) or run.generation)
  if run.closing or call('EXISTS', keys.open(run)) == 1 then return false end
  if run.requested and not requests.tell_callers(run, '') then return false end
  if not (minted.retire(run, '+inf') and lifecycle.drop_reserved(run, '') and drop_streams(run)) then
    run.dismantled = true
    runs.touch(run)
    return false
  end
  local id = run.id
  if run.watchers then runs.tell_watchers(run) end -- it may have ended in this very batch
  if stamped.archive then archive.spare_run(run, replacing) end
  if replacing then lifecycle.keep_ending(run) end
  call(
    'UNLINK',
    keys.journal(run),
    keys.journal(run, run.generation - 1),
    keys.data .. id,
    keys.logs .. id,
    keys.children .. id,
    keys.attached .. id,
    keys.unanswered .. id,
    keys.waiters .. 'c|' .. id
  )
  for _, tag in ipairs(run.tags or {}) do
    call('ZREM', keys.tag .. tag, id)
  end
  if run.parent then call('ZREM', keys.children .. run.parent, id) end
  if run.shadows then remote.tell_shadows(run, remote.UNTIL_REMOVED) end
  timers.keep(TIMER.remove_run .. id)
  runs.remove(run)
  if not run.hidden then lifecycle.remember_removed(id) end
  return true
end

function fire.remove_run(id)
  local run = runs.get(id)
  if not run or not run.ended then return end
  if run.kept_until and run.kept_until > clock.now then
    timers.expire(TIMER.remove_run .. id, run.kept_until)
  elseif children.wanted(run) then
    timers.expire(TIMER.remove_run .. id, clock.now + math.max(run.retention or config.retention or 0, 1000))
  elseif children.wanted_by_retry(run) then
    timers.expire(TIMER.remove_run .. id, clock.now + 60000)
  elseif not (stamped.archive and archive.holds(run)) and not lifecycle.purge(run) then
    timers.expire(TIMER.remove_run .. id, clock.now)
  end
end
