-- The ids of removed runs, remembered for the dedupe window. Every run is removed in the end, and a member
-- of a sorted set takes about 100 bytes, so the ids are packed into buckets at 11 bytes each.
--
-- removed:<bucket>  string of slots: 6 bytes of an id's digest, then the second at which it is forgotten
local BUCKETS, DIGEST, SLOT = 16384, 6, 11
local FOREVER = 1000 * 365 * 86400000

local function deadline_at(slots, start)
  return (struct.unpack('>I5', slots, start + DIGEST))
end

-- The id's bucket and digest, and if it has a slot, where that starts and its deadline.
local function look_up(id)
  local hex = redis.sha1hex(id)
  local bucket = 'removed:' .. digits[tonumber(hex:sub(1, 4), 16) % BUCKETS]
  local digest = struct.pack('>I3I3', tonumber(hex:sub(5, 10), 16), tonumber(hex:sub(11, 16), 16))
  local slots, start = call('GET', P .. bucket) or '', 0
  repeat
    start = slots:find(digest, start + 1, true)
  until not start or start % SLOT == 1
  return bucket, digest, start, start and deadline_at(slots, start)
end

function lifecycle.remember_removed(id)
  local bucket, digest, start, earlier = look_up(id)
  -- It always grows, so that it can also tell the runs of one id apart.
  local deadline = math.max(math.floor((clock.now + (config.dedupe or FOREVER)) / 1000), earlier or 0) + 1
  local slot = digest .. struct.pack('>I5', deadline)
  if start then call('SETRANGE', P .. bucket, start - 1, slot) else call('APPEND', P .. bucket, slot) end
  call('ZADD', P .. 'expiries', 'LT', digits[deadline * 1000], 'd|' .. bucket)
end

-- If the id is remembered, a number that no earlier run of it had. It comes from the removal and not from
-- the start, so a start that a failover lost gets the same number when it is made again.
function lifecycle.incarnation(id)
  local deadline = select(4, look_up(id))
  return deadline and deadline * 1000 > clock.now and deadline or nil
end

-- Drops the slots that are overdue. That rewrites the bucket, so the next time waits for a quarter of the rest.
function lifecycle.trim_removed(bucket)
  local slots, kept, deadlines = call('GET', P .. bucket) or '', {}, {}
  for start = 1, #slots, SLOT do
    local deadline = deadline_at(slots, start)
    if deadline * 1000 > clock.now then
      kept[#kept + 1] = slots:sub(start, start + SLOT - 1)
      deadlines[#kept] = deadline
    end
  end
  work.left = work.left - #slots / SLOT / 50
  if #kept == 0 then return call('DEL', P .. bucket) end
  call('SET', P .. bucket, table.concat(kept))
  table.sort(deadlines)
  timers.expire('d|' .. bucket, deadlines[math.ceil(#kept / 4)] * 1000)
end
