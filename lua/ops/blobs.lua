-- Finds every blob that the namespace refers to, for `blobs gc`. lib/blobs.lua keeps that true under load.
-- It reads keys of every kind, so that a new place for values cannot be forgotten here.
local PATIENCE = 60000

local function go_on(id)
  if call('HGET', keys.collection, 'id') ~= id then
    refuse('RunStateError', 'the search for blobs in use stood still for a minute, so nothing was deleted. Run it again.')
  end
  call('HSET', keys.meta, 'collecting', digits[clock.real + PATIENCE])
end

-- Any write gives a partition its format, so a client asks this in a read. The first partition is written first.
function ops.check_collection()
  if not stamped.upgraded and (config.partition or 0) == 0 then
    refuse(
      'RunStateError',
      'this namespace has never referred to a blob, yet the blob store has some under its name. '
        .. 'Nothing was deleted. Check that the Redis URL is that of the server they belong to.'
    )
  end
end

function ops.begin_collection(id)
  if call('HSETNX', keys.collection, 'id', id) == 0 then
    refuse('RunStateError', 'another `blobs gc` is searching this namespace. If it was killed, try again in a minute.')
  end
  go_on(id)
end

-- Each reader calls `visit` with the texts of one key, from `cursor` on. It returns the next cursor, or '0'.
local read = { set = scan.set, zset = scan.sorted_set }

function read.string(key, _, visit)
  local text = call('GET', key)
  spend_bytes(#text)
  visit(text)
  return '0'
end

function read.hash(key, cursor, visit)
  return scan.hash(key, cursor, function(_, text)
    visit(text)
  end)
end

-- The cursor counts the items at the tail that have been read. Queues are taken from the head.
function read.list(key, cursor, visit)
  local done = math.max(0, cursor - (call('HGET', keys.collection, 'shrunk') or 0))
  repeat
    if done >= call('LLEN', key) then return '0' end
    for _, text in ipairs(call('LRANGE', key, -done - 10, -done - 1)) do
      spend_bytes(#text + 256)
      visit(text)
    end
    done = done + 10
  until work.left <= 0
  call('HSET', keys.collection, 'list', key, 'shrunk', '0')
  return digits[done]
end

function read.stream(key, cursor, visit)
  repeat
    local entry = call('XRANGE', key, '(' .. cursor, '+', 'COUNT', '1')[1]
    if not entry then return '0' end
    for _, text in ipairs(entry[2]) do
      spend_bytes(#text + 256)
      visit(text)
    end
    cursor = entry[1]
  until work.left <= 0
  return cursor
end

-- Reads the keys `names` in order, the first from `cursor`, as far as the allowance goes.
-- Returns [how many are done, the cursor into the next, the blobs that they refer to].
function ops.blob_references(id, names, cursor)
  go_on(id)
  local found, done = {}, 0
  local finishing = call('HEXISTS', keys.collection, 'finishing') == 1
  local function add(name)
    found[#found + 1] = name
  end
  local function visit(text)
    blobs.each_in(text, add)
  end
  while done < #names and work.left > 0 do
    local key = keys.namespace .. names[done + 1]
    -- A sender's last reply outlives the run that it was about.
    local reader = not names[done + 1]:find('^sender:') and read[call('TYPE', key).ok]
    cursor = reader and reader(key, cursor, visit) or '0'
    if cursor ~= '0' then break end
    done = done + 1
    if finishing then call('SREM', keys.renamed, key) end
    work.left = work.left - 0.25
  end
  return { done, cursor, found }
end

-- For after the scan of all keys. Returns [blobs that were written meanwhile, keys that are still to be read,
-- whether the search has ended], and is called until it has.
function ops.finish_collection(id)
  go_on(id)
  local moved = call('SPOP', keys.moved_blobs, '1000')
  local unread = call('SRANDMEMBER', keys.renamed, '200')
  for i, key in ipairs(unread) do
    unread[i] = key:sub(#keys.namespace + 1)
  end
  local ended = #moved < 1000 and #unread == 0
  if ended then blobs.end_collection() else call('HSET', keys.collection, 'finishing', '1') end
  return { moved, unread, ended }
end
