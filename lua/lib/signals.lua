-- The handshake: sending settles the longest waiter or buffers; waiting takes from the buffer or
-- registers. Both happen inside one script, so no wake falls between them.
--
-- signals:<token>  list of `<stamp>|<expiry or nothing>|<payload>`, oldest first
-- perishable       hash: stamp -> payload of a signal with an expiry, whose list item stays small
--                  so that the expiry can name it
-- tokens           set of public tokens with a buffer      reserved:<id>  the same, for a run's own
local SHORT, TOGETHER = 256, 500

local function index(token)
  if token:sub(1, 1) == 's' then return P .. 'tokens' end
  return token:sub(1, 1) == 'r' and P .. 'reserved:' .. unpair(token:sub(3))
end

function signals.reserved(id, purpose)
  return 'r|' .. pair(id, purpose)
end

-- The stored form of a token that a user gave.
function signals.public(token)
  return token:sub(1, #HOOK) == HOOK and hooks.token(token) or 's|' .. token
end

local function emptied(token)
  local key = index(token)
  if key and call('EXISTS', P .. 'signals:' .. token) == 0 then call('SREM', key, token) end
end

-- The first item from index `low` on whose stamp is not before this one, and its index. The strides double
-- until they pass it, so that a near one takes few reads.
local function seek(key, stamp, low)
  local high, found, stride = call('LLEN', key), nil, 1
  while low < high do
    local at = math.min(low + stride - 1, math.floor((low + high) / 2))
    local item = call('LINDEX', key, at)
    spend_bytes(#item)
    if item:sub(1, 16) < stamp then low, stride = at + 1, stride * 2 else high, found = at, item end
  end
  return found, low
end

-- A signal that is given back goes in by its stamp. It can only follow others that were given back, so it is near the head.
local function insert(key, item)
  local later, at = seek(key, item:sub(1, 16), 0)
  if not later then return call('RPUSH', key, item) end
  return at == 0 and call('LPUSH', key, item) or call('LINSERT', key, 'BEFORE', later, item)
end

local function buffer(token, payload, origin, returning)
  local key, item = P .. 'signals:' .. token, origin.stamp .. '|' .. (origin.expires or '') .. '|'
  if origin.expires then call('HSET', P .. 'perishable', origin.stamp, payload) else item = item .. payload end
  local length = returning and insert(key, item) or call('RPUSH', key, item)
  if length == 1 and index(token) then call('SADD', index(token), token) end
  if origin.expires then
    -- In a long list removals are gathered by the second. No wait is given a signal that has expired meanwhile.
    timers.expire('s|' .. item .. token, length > SHORT and math.ceil(origin.expires / 1000) * 1000 or origin.expires)
  end
  spend_bytes(#payload)
end

-- This item and others of its token whose removal is due, oldest first.
local function due_with(item, token)
  local items = { item }
  for _, name in ipairs(call('ZRANGE', P .. 'expiries', 0, clock.now, 'BYSCORE', 'LIMIT', 0, TOGETHER)) do
    local other, its_token = name:match('^s|(%d+|%d+|)(.*)$')
    if its_token == token then items[#items + 1] = other end
  end
  table.sort(items)
  return items
end

-- LREM walks the list. So those that are due are found by index and marked, and one walk from the nearer
-- end removes them all.
local function remove_deep(key, item, token)
  local marked, first, last, from = 0, nil, nil, 0
  for _, each in ipairs(due_with(item, token)) do
    if work.left <= 0 and each > item then break end
    local found, at = seek(key, each:sub(1, 16), from)
    from = at
    if found == each then
      call('LSET', key, at, '')
      marked, first, last, from = marked + 1, first or at, at, at + 1
    end
    call('HDEL', P .. 'perishable', each:sub(1, 16))
    timers.keep('s|' .. each .. token)
    work.left = work.left - 100 / TOGETHER
  end
  if marked == 0 then return end
  local behind = call('LLEN', key) - first
  call('LREM', key, last < behind and marked or -marked, '')
  work.left = work.left - math.min(last, behind) / 2000
end

function fire.s(argument)
  local item, token = argument:match('^(%d+|%d+|)(.*)$')
  local key = P .. 'signals:' .. token
  if call('LLEN', key) > SHORT then remove_deep(key, item, token) else call('LREM', key, 1, item) end
  call('HDEL', P .. 'perishable', item:sub(1, 16))
  emptied(token)
end

-- Removes and returns the oldest buffered payload, expired or not, and its origin.
function signals.pop(token)
  local item = call('LPOP', P .. 'signals:' .. token)
  if not item then return end
  emptied(token)
  local bar = item:find('|', 18, true)
  local origin, payload = { stamp = item:sub(1, 16), expires = tonumber(item:sub(18, bar - 1)) }, item:sub(bar + 1)
  if origin.expires then
    payload = call('HGET', P .. 'perishable', origin.stamp)
    call('HDEL', P .. 'perishable', origin.stamp)
    timers.keep('s|' .. item .. token)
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

-- Returns the id of the run that the signal reached, if any. An origin with a stamp is a give-back.
function signals.send(token, payload, origin)
  origin = origin or {}
  local returning = origin.stamp ~= nil
  if origin.expires and origin.expires <= clock.now and returning then return end
  origin.stamp = origin.stamp or clock.stamp()
  local r, e, unfinished
  if call('EXISTS', P .. 'signals:' .. token) == 0 then r, e, unfinished = waits.next(token, clock.exact) end
  if e then
    waits.settle(r, e, 'COMPLETED', payload, origin)
    return r.id
  end
  buffer(token, payload, origin, returning)
  if unfinished then timers.job('m|' .. token) end
end

function signals.wait(r, e)
  local payload, origin, unfinished = signals.take(e.token)
  if payload then return waits.settle(r, e, 'COMPLETED', payload, origin) end
  waits.open(r, e)
  if unfinished then timers.job('m|' .. e.token) end
end

-- Finishes a handshake that a crowd of overdue waiters or expired signals held up. A waiter's deadline
-- is held against the time at which the signal was sent.
function fire.m(token)
  while work.left > 0 do
    local stamp, expires = (call('LINDEX', P .. 'signals:' .. token, 0) or ''):match('^(%d+)|(%d*)')
    if not stamp then return end
    if expires ~= '' and tonumber(expires) <= clock.now then
      signals.pop(token)
    else
      local r, e, unfinished = waits.next(token, stamp / 1000)
      if not e and not unfinished then return end
      if e then waits.settle(r, e, 'COMPLETED', signals.pop(token)) end
    end
    work.left = work.left - 1
  end
  timers.job('m|' .. token)
end

-- A public send. Returns the delivery's status and the run that it reached.
function signals.deliver(token, payload, id, ttl)
  if id and timers.seen('s|' .. token, id) then return { 'duplicate' } end
  local stored = signals.public(token)
  if id then timers.remember('s|' .. token, id) end
  local reached = signals.send(stored, payload, { expires = ttl and clock.now + ttl or nil })
  return { reached and 'delivered' or 'buffered', reached }
end

-- Empties a token's buffer. Expiries that were set for it find nothing but their payload to remove.
function signals.drop(token)
  call('UNLINK', P .. 'signals:' .. token)
  emptied(token)
end
