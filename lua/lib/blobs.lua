-- While `blobs gc` scans the namespace, a value can move from a key that it has yet to read to one that it
-- has read. So meanwhile every script notes the blobs that it writes a reference to.
-- A command such as RENAME moves values without naming them, so the key that it fills is noted instead.
--
-- meta, field `collecting`  when the scan counts as given up, unless it has gone on
-- collection                hash: id (of the scan), list (the one it is in), shrunk (items taken from that list),
--                           finishing (only the keys in `renamed` are left to read)
-- moved                     set of the blobs that were written meanwhile
-- renamed                   set of the keys that are still to be read
local NAME = 'rdurable%-blob%-' .. ('%x'):rep(32)
local WRITES = { SET = 1, SETRANGE = 1, APPEND = 1, HSET = 1, HSETNX = 1, SADD = 1, ZADD = 1, XADD = 1 }
WRITES.RPUSH, WRITES.LPUSH, WRITES.LSET, WRITES.LINSERT = 1, 1, 1, 1
local MOVES = { RENAME = true, RENAMENX = true, COPY = true, LMOVE = true, SMOVE = true }
-- Lists are scanned from the tail, so these could shift an unread item into the part that has been read.
local SHRINKS = { LREM = true, LTRIM = true, RPOP = true }

-- Calls `found` with each blob that the text refers to.
function blobs.each_in(text, found)
  local at = text:find('rdurable-blob-', 1, true)
  while at do
    local name = text:match('^' .. NAME, at)
    if name then found(name) end
    at = text:find('rdurable-blob-', at + 1, true)
  end
end

function blobs.end_collection()
  call('HDEL', keys.meta, 'collecting')
  call('UNLINK', keys.collection, keys.moved_blobs, keys.renamed)
end

local function watching(plain_call)
  local function note(name)
    plain_call('SADD', keys.moved_blobs, name)
  end
  return function(command, ...)
    local key, destination = ...
    -- A sender's last reply refers to nothing. The search's own would otherwise keep blobs from the next one.
    if WRITES[command] and key ~= keys.sender .. ARGV[1] then
      for _, argument in ipairs({ select(2, ...) }) do
        if type(argument) == 'string' then blobs.each_in(argument, note) end
      end
    elseif MOVES[command] then
      local is_unread = plain_call('HEXISTS', keys.collection, 'finishing') == 0
        or plain_call('SISMEMBER', keys.renamed, key) == 1
      if is_unread then plain_call('SADD', keys.renamed, destination) end
    elseif SHRINKS[command] and plain_call('HGET', keys.collection, 'list') == key then
      local before = plain_call('LLEN', key)
      local result = plain_call(command, ...)
      plain_call('HINCRBY', keys.collection, 'shrunk', before - plain_call('LLEN', key))
      return result
    end
    return plain_call(command, ...)
  end
end

-- Called before a batch's operations, if a scan has begun and not ended.
function blobs.watch_writes(deadline, may_write)
  if tonumber(deadline) > clock.real then
    wrap_call(watching)
  elseif may_write then
    blobs.end_collection()
  end
end
