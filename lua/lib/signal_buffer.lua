-- The signals that wait for a taker, and their expiry.
--
-- signals:<token>  list of `<stamp>|<expiry or nothing>|<payload>`, oldest first
-- perishable       hash: stamp -> payload of a signal with an expiry, whose list item stays small
--                  so that the expiry can name it
-- tokens           set of public tokens with a buffer      reserved:<id>  the same, for a run's own
local SHORT = 256 -- items in a list that is cheap to walk
local TOGETHER = 500 -- expired signals that one walk removes

-- The set that lists the token while it has a buffer, if it has such a set.
local function index(token)
  if token:sub(1, 1) == 's' then return keys.tokens end
  return token:sub(1, 1) == 'r' and keys.reserved .. unpair(token:sub(3))
end

local function emptied(token)
  local key = index(token)
  if key and call('EXISTS', keys.signals .. token) == 0 then call('SREM', key, token) end
end

-- The first item from index `low` on whose stamp is not before this one, and its index. The strides double
-- until they pass it, so that a near one takes few reads.
local function seek(key, stamp, low)
  local high = call('LLEN', key)
  local found = nil
  local stride = 1
  while low < high do
    local at = math.min(low + stride - 1, math.floor((low + high) / 2))
    local item = call('LINDEX', key, at)
    spend_bytes(#item)
    if item:sub(1, 16) < stamp then
      low, stride = at + 1, stride * 2
    else
      high, found = at, item
    end
  end
  return found, low
end

-- A signal that is given back goes in by its stamp. It can only follow others that were given back, so it is near the head.
local function insert(key, item)
  local later, at = seek(key, item:sub(1, 16), 0)
  if not later then return call('RPUSH', key, item) end
  return at == 0 and call('LPUSH', key, item) or call('LINSERT', key, 'BEFORE', later, item)
end

-- `returning` marks a signal that is given back.
function signals.buffer(token, payload, origin, returning)
  local key = keys.signals .. token
  local item = origin.stamp .. '|' .. (origin.expires or '') .. '|'
  if origin.expires then
    call('HSET', keys.perishable, origin.stamp, payload)
  else
    item = item .. payload
  end
  local length = returning and insert(key, item) or call('RPUSH', key, item)
  if length == 1 and index(token) then call('SADD', index(token), token) end
  if origin.expires then
    -- In a long list removals are gathered by the second. No wait is given a signal that has expired meanwhile.
    timers.expire(
      TIMER.expire_signal .. item .. token,
      length > SHORT and math.ceil(origin.expires / 1000) * 1000 or origin.expires
    )
  end
  spend_bytes(#payload)
end

-- This item and others of its token whose removal is due, oldest first.
local function due_with(item, token)
  local items = { item }
  local pattern = '^' .. TIMER.expire_signal .. '(%d+|%d+|)(.*)$'
  for _, name in ipairs(call('ZRANGE', keys.expiries, 0, clock.now, 'BYSCORE', 'LIMIT', 0, TOGETHER)) do
    local other, its_token = name:match(pattern)
    if its_token == token then items[#items + 1] = other end
  end
  table.sort(items)
  return items
end

-- LREM walks the list. So those that are due are found by index and marked, and one walk from the nearer
-- end removes them all.
local function remove_deep(key, item, token)
  local marked = 0
  local first = nil
  local last = nil
  local from = 0
  for _, each in ipairs(due_with(item, token)) do
    if work.left <= 0 and each > item then break end
    local found, at = seek(key, each:sub(1, 16), from)
    from = at
    if found == each then
      call('LSET', key, at, '')
      marked = marked + 1
      first = first or at
      last = at
      from = at + 1
    end
    call('HDEL', keys.perishable, each:sub(1, 16))
    timers.keep(TIMER.expire_signal .. each .. token)
    work.left = work.left - 100 / TOGETHER
  end
  if marked == 0 then return end
  local behind = call('LLEN', key) - first
  call('LREM', key, last < behind and marked or -marked, '')
  work.left = work.left - math.min(last, behind) / 2000
end

function fire.expire_signal(argument)
  local item, token = argument:match('^(%d+|%d+|)(.*)$')
  local key = keys.signals .. token
  if call('LLEN', key) > SHORT then
    remove_deep(key, item, token)
  else
    call('LREM', key, 1, item)
  end
  call('HDEL', keys.perishable, item:sub(1, 16))
  emptied(token)
end

-- Removes and returns the oldest buffered payload, expired or not, and its origin.
function signals.pop(token)
  local item = call('LPOP', keys.signals .. token)
  if not item then return end
  emptied(token)
  local bar = item:find('|', 18, true)
  local origin = { stamp = item:sub(1, 16), expires = tonumber(item:sub(18, bar - 1)) }
  local payload = item:sub(bar + 1)
  if origin.expires then
    payload = call('HGET', keys.perishable, origin.stamp)
    call('HDEL', keys.perishable, origin.stamp)
    timers.keep(TIMER.expire_signal .. item .. token)
  end
  spend_bytes(#(payload or ''))
  return payload, origin
end

-- The same for the oldest that has not expired. The third result is true if the allowance ran out first.
function signals.take(token)
  repeat
    local payload, origin = signals.pop(token)
    if not origin or (origin.expires or math.huge) > clock.now then return payload, origin end
    work.left = work.left - 1
  until work.left <= 0
  return nil, nil, true
end

-- Empties a token's buffer. Expiries that were set for it find nothing but their payload to remove.
function signals.drop(token)
  call('UNLINK', keys.signals .. token)
  emptied(token)
end
