-- A run as `info` and the listing give it.

-- A larger entry holds a value or a traceback. Those are read only while there is room.
local SMALL_ENTRY, ROOM = 1024, 2 * 2 ^ 20

local function is_live(worker)
  return tonumber(call('ZSCORE', keys.leases, worker) or 0) > clock.real
end

local function open_entries(run, most)
  local found, room = {}, ROOM
  for _, name in ipairs(call('SRANDMEMBER', keys.open(run), most)) do
    local size = call('HSTRLEN', keys.journal(run), name)
    if size <= SMALL_ENTRY or room > 0 then
      if size > SMALL_ENTRY then room = room - size end
      spend_bytes(size)
      local entry = journal.get(run, name)
      if entry and entry.open and entry.remote ~= 'sent' then
        entry.error = nil -- a retrying step's last traceback, which the journal gives
        found[#found + 1] = entry
      end
    end
  end
  return found
end

-- Gives up to `most` open entries, and neither the input nor the output.
function runs.describe(run, most)
  local found = { record = run, status = runs.status(run), input = false, output = false, open = {} }
  found.error = call('HGET', runs.data_key(run), 'error')
  if run.ended then return found end
  found.open_count = call('SCARD', keys.open(run))
  found.open = open_entries(run, most)
  local low, high = run.version, run.version > 0 and run.version or '+inf'
  found.served, found.silent = false, run.owner and not is_live(run.owner)
  -- The last worker to die stays listed, as nobody is left to reap it.
  for _, member in ipairs(call('ZRANGE', keys.serving .. run.workflow, low, high, 'BYSCORE', 'LIMIT', 0, 20)) do
    found.served = found.served or is_live(member:match('|(.*)'))
  end
  return found
end

-- A reply holds one large value at most. If both are large, `input_apart` says to ask `ops.input`.
function runs.add_payloads(found)
  local key, large = runs.data_key(found.record), 2 ^ 19
  found.output = call('HGET', key, 'output')
  local is_current = not found.record.replaced -- `ops.input` reads no other
  if is_current and found.output and #found.output > large and call('HSTRLEN', key, 'input') > large then
    found.input_apart = true
  else
    found.input = call('HGET', key, 'input')
  end
end
