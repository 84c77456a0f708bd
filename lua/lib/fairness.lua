-- Orders a line, which is a sorted set: by priority, and within one priority so that fair keys take turns.
--
-- The members that share a score are a round, in which each key has one place. A newcomer joins the first round
-- that has not begun and that lacks its key. If there is none it starts one, with its own stamp as the score.
-- So a line without keys is in order of arrival, and scored as a release of format 1 would.
--
-- turns:<line>  hash, from the first member with a key until the line is empty
--               since             the stamp before that member's; earlier members are not counted
--               <priority>        the round that has begun
--               <priority>|<key>  `<members>|<its last round>`; runs without a key share the empty one
local PRIORITY_STEP = 3e13 -- microseconds: one level of priority outranks a year of waiting
local SAMPLE = 10

local function turns_of(line)
  return keys.turns .. line:match('}:(.*)$')
end

local function whole(number)
  return string.format('%d', number)
end

local function read(line, run)
  local band = digits[run.priority or 0]
  local field = band .. '|' .. (run.fair_key or '')
  local row = call('HMGET', turns_of(line), 'since', band, field)
  local members, last = (row[3] or ''):match('^(%d+)|(.*)$')
  return {
    band = band,
    field = field,
    since = tonumber(row[1] or nil),
    begun = tonumber(row[2] or nil) or -math.huge,
    members = tonumber(members) or 0,
    last = tonumber(last),
  }
end

function fairness.join(line, member, run)
  local turns = read(line, run)
  local stamp = tonumber(clock.stamp())
  local lift = (run.priority or 0) * PRIORITY_STEP
  local score = stamp - lift
  if run.fair_key and not turns.since then
    turns.since = stamp - 1
    call('HSET', turns_of(line), 'since', whole(turns.since))
  end
  if turns.since then
    local last = turns.last or run.fair_key and score - PRIORITY_STEP / 2 or turns.since - lift
    local after = '(' .. whole(math.max(last, turns.begun))
    local round = call('ZRANGE', line, after, whole(score), 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2]
    score = tonumber(round) or score
    call('HSET', turns_of(line), turns.field, digits[turns.members + 1] .. '|' .. whole(score))
  end
  call('ZADD', line, whole(score), member)
end

-- `served` says that the member had its turn, and was not withdrawn.
function fairness.leave(line, member, run, served)
  local turns = read(line, run)
  local score = served and turns.since and tonumber(call('ZSCORE', line, member) or nil)
  if call('ZREM', line, member) == 0 or not turns.since then return end
  if call('EXISTS', line) == 0 then return fairness.forget(line) end
  if score and score > turns.begun then call('HSET', turns_of(line), turns.band, whole(score)) end
  -- The empty key's field stays, as its count misses the members from before `since`.
  if run.fair_key and turns.members > 1 then
    call('HSET', turns_of(line), turns.field, digits[turns.members - 1] .. '|' .. whole(turns.last))
  elseif run.fair_key then
    call('HDEL', turns_of(line), turns.field)
  end
end

-- Whether keys take turns in the line. Otherwise each priority is in order of arrival.
function fairness.takes_turns(line)
  return call('EXISTS', turns_of(line)) == 1
end

-- Visits (key, priority, members) for a page of the line's keys. Returns the next cursor.
function fairness.scan_keys(line, cursor, visit)
  return scan.hash(turns_of(line), cursor, function(field, value)
    local band, key = field:match('^(-?%d+)|(.+)$')
    if key then visit(key, tonumber(band), tonumber(value:match('^%d+'))) end
  end)
end

-- For a line that is empty.
function fairness.forget(line)
  call('UNLINK', turns_of(line))
end

-- The score of a member that came now, with the priority of one that has this score.
function fairness.back_of(score)
  local stamp = tonumber(clock.stamp())
  return stamp - math.floor((stamp - score) / PRIORITY_STEP + 0.5) * PRIORITY_STEP
end

function fairness.priority_of(score)
  return math.floor((clock.now * 1000 - score) / PRIORITY_STEP + 0.5)
end

function fairness.is_lower_priority(score, other)
  return score > other + PRIORITY_STEP / 2
end

-- When the longest-waiting run of a line of run ids joined it, in milliseconds. A round is as old as the run
-- that started it, and that run may have left. So the runs of a short line are asked themselves.
function fairness.oldest(line)
  local oldest = clock.now
  local first = call('ZRANGE', line, '0', digits[SAMPLE], 'WITHSCORES')
  if #first <= 2 * SAMPLE then
    for i = 1, #first, 2 do
      local run = runs.get(first[i])
      if run then oldest = math.min(oldest, run.queued_at or run.updated) end
    end
    work.left = work.left - #first / 20
    return oldest
  end
  while first[1] do
    local run = runs.get(first[1])
    local score = tonumber(first[2])
    if run then oldest = math.min(oldest, math.floor((score + (run.priority or 0) * PRIORITY_STEP) / 1000)) end
    first = call('ZRANGE', line, whole(score + PRIORITY_STEP / 2), '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
    work.left = work.left - 0.1
  end
  return oldest
end
