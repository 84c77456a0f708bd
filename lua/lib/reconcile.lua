-- A failover can lose one partition's newest writes while the others keep theirs. So when a partition finds itself
-- on another server, it and each of the others go through their ties (ties.lua) and mend what they disagree on.
--
-- Questions and answers are ordinary messages. Each therefore arrives after all that its sender had in flight, and
-- where nothing was lost nothing is changed.
--
-- meta  `history`: the server's replication id, which changes with every restart and promotion
local MOST_QUEUED, PAUSE = 500, 200 -- messages, milliseconds; so that the questions cannot clog an outbox
local ONCE_MORE_AFTER = 60000 -- milliseconds; the former primary may take writes until it hears that it is one

function ties.reconcile_with(peer)
  if call('EXISTS', keys.ties .. digits[peer], keys.schedules) == 0 then return end
  timers.job(TIMER.reconcile .. digits[peer] .. '|ties|0')
end

local function reconcile_with_all()
  for peer = 0, config.partitions - 1 do
    if peer ~= config.partition then
      outbox.post(peer, 'reconcile')
      ties.reconcile_with(peer)
    end
  end
end

-- A partition with no history may be new, or may have lost everything.
function ties.watch_history()
  local is_allowed, info = pcall(call, 'INFO', 'replication') -- an ACL may forbid it, which `doctor` reports
  local history = is_allowed and info:match('master_replid:(%x+)')
  local known = call('HGET', keys.meta, 'history')
  if not history or history == known then return end
  call('HSET', keys.meta, 'history', history)
  reconcile_with_all()
  if known then timers.set(TIMER.reconcile .. 'all', clock.now + ONCE_MORE_AFTER) end
end

local function ask_about_ties(peer, cursor)
  return ties.walk(peer, cursor, function(tie, run)
    if tie.of_shadow or tie.name then return outbox.post(peer, tie.of_shadow and 'check_shadow' or 'check_entry', tie) end
    outbox.post(peer, 'follow', remote.outline(run))
    if run.ended and run.ended ~= 'completed' and run.cut then outbox.post(peer, 'cancel_children', run.id) end
  end)
end

local function ask_about_schedules(peer, cursor)
  return scan.hash(keys.schedules, cursor, function(name, text)
    local last = decode(text).last_elsewhere
    if last and not last.ended and outbox.home_elsewhere(last.id) == peer then
      outbox.post(peer, 'check_scheduled', name, last.id)
    end
  end)
end

function fire.reconcile(argument)
  if argument == 'all' then return reconcile_with_all() end
  local which, stage, cursor = argument:match('^(%d+)|(%a+)|(.*)$')
  if call('LLEN', keys.outbox .. which) > MOST_QUEUED then
    return timers.set(TIMER.reconcile .. argument, clock.now + PAUSE)
  end
  cursor = (stage == 'ties' and ask_about_ties or ask_about_schedules)(tonumber(which), cursor)
  if cursor == '0' and stage == 'schedules' then return end
  timers.job(TIMER.reconcile .. which .. '|' .. (cursor == '0' and 'schedules' or stage) .. '|' .. cursor)
end
