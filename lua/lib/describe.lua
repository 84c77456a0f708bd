-- A run as `info` and the listing give it.

-- A larger entry holds a value or a traceback. Those are read only while there is room.
local SMALL_ENTRY, ROOM = 1024, 2 * 2 ^ 20

local function is_live(worker)
  return tonumber(call('ZSCORE', P .. 'leases', worker) or 0) > clock.real
end

local function open_entries(r, most)
  local found, room = {}, ROOM
  for _, name in ipairs(call('SRANDMEMBER', waits.key(r), most)) do
    local size = call('HSTRLEN', journal.key(r), name)
    if size <= SMALL_ENTRY or room > 0 then
      if size > SMALL_ENTRY then room = room - size end
      spend_bytes(size)
      local e = journal.get(r, name)
      if e and e.open then
        e.error = nil -- a retrying step's last traceback, which the journal gives
        found[#found + 1] = e
      end
    end
  end
  return found
end

-- Gives up to `most` open entries, and neither the input nor the output.
function runs.describe(r, most)
  local found = { record = r, status = runs.status(r), input = false, output = false, open = {} }
  found.error = call('HGET', P .. 'data:' .. r.id, 'error')
  if r.ended then return found end
  found.open_count, found.open = call('SCARD', waits.key(r)), open_entries(r, most)
  local low, high = r.version, r.version > 0 and r.version or '+inf'
  found.served, found.silent = false, r.owner and not is_live(r.owner)
  -- The last worker to die stays listed, as nobody is left to reap it.
  for _, member in ipairs(call('ZRANGE', P .. 'serving:' .. r.workflow, low, high, 'BYSCORE', 'LIMIT', 0, 20)) do
    found.served = found.served or is_live(member:match('|(.*)'))
  end
  return found
end

-- A reply holds one large value at most. If both are large, `input_apart` says to ask `ops.input`.
function runs.add_payloads(found)
  local key, large = P .. 'data:' .. found.record.id, 2 ^ 19
  found.output = call('HGET', key, 'output')
  if found.output and #found.output > large and call('HSTRLEN', key, 'input') > large then
    found.input_apart = true
  else
    found.input = call('HGET', key, 'input')
  end
end
