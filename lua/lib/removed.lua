-- The ids of removed runs, remembered for the dedupe window. Every run is removed in the end, and a member
-- of a sorted set takes about 100 bytes, so the ids are packed into buckets at 11 bytes each.
--
-- removed:<bucket>  string of items: 6 bytes of an id's digest, then the second at which it is forgotten
local BUCKETS = 16384
local DIGEST = 6
local ITEM = 11
local FOREVER = 1000 * 365 * 86400000

local function deadline_at(items, start)
  return (struct.unpack('>I5', items, start + DIGEST))
end

-- The id's bucket and digest, and if it has an item, where that starts and its deadline.
local function look_up(id)
  local hex = redis.sha1hex(id)
  local bucket = digits[tonumber(hex:sub(1, 4), 16) % BUCKETS]
  local digest = struct.pack('>I3I3', tonumber(hex:sub(5, 10), 16), tonumber(hex:sub(11, 16), 16))
  local items, start = call('GET', keys.removed .. bucket) or '', 0
  repeat
    start = items:find(digest, start + 1, true)
  until not start or start % ITEM == 1
  return bucket, digest, start, start and deadline_at(items, start)
end

function lifecycle.remember_removed(id)
  local bucket, digest, start, earlier = look_up(id)
  -- It always grows, so that it can also tell the runs of one id apart.
  local deadline = math.max(math.floor((clock.now + (config.dedupe or FOREVER)) / 1000), earlier or 0) + 1
  local item = digest .. struct.pack('>I5', deadline)
  if start then
    call('SETRANGE', keys.removed .. bucket, start - 1, item)
  else
    call('APPEND', keys.removed .. bucket, item)
  end
  call('ZADD', keys.expiries, 'LT', digits[deadline * 1000], TIMER.tidy .. 'removed:' .. bucket)
end

-- If the id is remembered, a number that no earlier run of it had. It comes from the removal and not from
-- the start, so a start that a failover lost gets the same number when it is made again.
function lifecycle.incarnation(id)
  local deadline = select(4, look_up(id))
  return deadline and deadline * 1000 > clock.now and deadline or nil
end

-- Drops the items that are overdue. That rewrites the bucket, so the next time waits for a quarter of the rest.
function lifecycle.trim_removed(bucket)
  local items = call('GET', keys.removed .. bucket) or ''
  local kept = {}
  local deadlines = {}
  for start = 1, #items, ITEM do
    local deadline = deadline_at(items, start)
    if deadline * 1000 > clock.now then
      kept[#kept + 1] = items:sub(start, start + ITEM - 1)
      deadlines[#kept] = deadline
    end
  end
  work.left = work.left - #items / ITEM / 50
  if #kept == 0 then return call('DEL', keys.removed .. bucket) end
  call('SET', keys.removed .. bucket, table.concat(kept))
  table.sort(deadlines)
  timers.expire(TIMER.tidy .. 'removed:' .. bucket, deadlines[math.ceil(#kept / 4)] * 1000)
end
