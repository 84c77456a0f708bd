-- What two partitions must agree on. Reconciling (reconcile.lua) and the audit walk the same ties.
--
-- ties:<partition>  set of the runs that have begun an entry there, and of the shadows of runs that live there
--
-- A tie is one end's account of a run or, with `name`, of one of its entries. It has the run's id, stamp,
-- generation and ended; `of_shadow` if that end is the shadow; and the entry's name, asking, `sent` if its home
-- has yet to confirm it, and `signal`, the stamp of the signal or event that it holds.

function ties.add(run, peer)
  local which = digits[peer]
  run.ties = run.ties or {}
  if run.ties[which] then return end
  run.ties[which] = true
  call('SADD', keys.ties .. which, run.id)
end

function ties.remove(run)
  for which in pairs(run.ties) do
    call('SREM', keys.ties .. which, run.id)
  end
end

local function tie_of(run, entry)
  return {
    id = run.id,
    stamp = run.stamp,
    generation = run.generation,
    ended = run.ended,
    of_shadow = run.real and true,
    name = entry.name,
    asking = entry.asking,
    sent = entry.remote == 'sent' or nil,
    signal = entry.origin and entry.origin.stamp,
  }
end

local function is_tied(run, entry, peer)
  if run.real then return true end
  return entry.remote and entry.home == peer and not journal.VOID[entry.status] and not (run.ended and entry.open)
end

function ties.has_shadow(run, peer)
  return run.shadows and run.shadows[digits[peer]]
end

-- Goes on through the entries of one run, and ends with the run itself. Returns true when it is done.
local function walk_run(run, peer, at, visit)
  local function look(name, text)
    local entry = text and decode(text) or journal.get(run, name)
    if entry and is_tied(run, entry, peer) then visit(tie_of(run, entry), run) end
    work.left = work.left - 0.5
  end
  -- A send is never open, so only the journal has it. An ending or a retry loses count of those in flight.
  if at.within == '0' then at.whole = (run.real or run.unconfirmed or run.ended or run.retries) and true end
  if run.ended == 'completed' then
    at.within = '0'
  elseif at.whole then
    at.within = scan.hash(keys.journal(run), at.within, look)
  else
    at.within = scan.set(keys.open(run), at.within, look)
  end
  if at.within ~= '0' then return false end
  if run.real or ties.has_shadow(run, peer) then visit(tie_of(run, {}), run) end
  return true
end

-- Visits (tie, run) as far as the allowance goes. A cursor is '0' at the start and at the end.
function ties.walk(peer, cursor, visit)
  local at = cursor ~= '0' and decode(cursor) or { ids = {}, within = '0' }
  repeat
    local id = at.ids[#at.ids]
    if id then
      local run = runs.get(id)
      if not run or walk_run(run, peer, at, visit) then at.ids[#at.ids], at.within = nil, '0' end
    elseif at.page == '0' then
      return '0'
    else
      at.page, at.ids = unpack(call('SSCAN', keys.ties .. digits[peer], at.page or '0', 'COUNT', '20'))
    end
    work.left = work.left - 0.5
  until work.left <= 0
  return encode(at)
end

-- The run or the shadow that a tie speaks of, and its entry if that is still the same asking.
function ties.find(tie)
  local run = runs.get(tie.id)
  if not run or tie.stamp and run.stamp ~= tie.stamp then return end
  local entry = tie.name and journal.get(run, tie.name, tie.generation)
  return run, entry and entry.asking == tie.asking and not journal.VOID[entry.status] and entry or nil
end

function ties.is_in_step(run, tie)
  return run.generation == tie.generation and run.ended == tie.ended
end

-- Whether this end would still give the same account.
function ties.stands(tie, peer)
  local run, entry = ties.find(tie)
  if not (run and ties.is_in_step(run, tie)) then return false end
  if not tie.name then return run.real or ties.has_shadow(run, peer) end
  return entry and is_tied(run, entry, peer) and tie_of(run, entry).signal == tie.signal
end

-- What a run's partition must tell a shadow to do with an entry: 'take', 'abandon', or nothing if it is rightly there.
function ties.verdict(tie)
  local run, entry = ties.find(tie)
  if not entry then return 'abandon' end
  if entry.remote or entry.held then return end
  if not (entry.origin and entry.origin.stamp == tie.signal) then return 'abandon' end
  local generation = tie.generation or run.generation
  local is_untaken = call('SISMEMBER', keys.open(run, generation), tie.name) == 1
    or call('ZSCORE', keys.returning(run, generation), tie.name)
  if not is_untaken then return 'take' end
end

function ties.correct_shadow(home, tie)
  local verdict = ties.verdict(tie)
  if verdict then outbox.post(home, verdict, tie.id, tie.name, tie.asking, verdict == 'take' and tie.signal) end
end
