-- The commonest commit, one quick step that completed, changes only a few counters of a run's record.
-- So while a run executes, its JSON starts with those, padded to a fixed width, and that commit
-- overwrites them in place at half the cost. Anything less plain is left to ops/commit.lua.
local PATTERN = '^{"generation":(%d+),"token":"(%d+)","commits":(%d+) *,"seq":(%d+) *,"entries":(%d+) *,'
  .. '"bytes":(%d+) *,"updated":(%d+)'
local NOTHING_SEEN = string.rep(' ', #',"seen":' + 15)

local wide = setmetatable({}, { __index = function(known, number)
  known[number] = string.format('%-15d', number)
  return known[number]
end })

local function write(generation, token, commits, seq, entries, bytes, updated, seen)
  return '{"generation":' .. generation .. ',"token":"' .. token .. '","commits":' .. wide[commits] .. ',"seq":'
    .. wide[seq] .. ',"entries":' .. wide[entries] .. ',"bytes":' .. wide[bytes] .. ',"updated":' .. wide[updated]
    .. (seen and ',"seen":' .. wide[seen] or NOTHING_SEEN)
end

-- The record of a busy run, as JSON.
function quick.encode(r)
  local plain = not r.crashes
  if r.watchers then
    for _, mode in pairs(r.watchers) do plain = plain and mode ~= 'any' end
  end
  if not plain then return encode(r) end
  local a, b, c, d, e, f, g, h = r.generation, r.token, r.commits, r.seq, r.entries, r.bytes, r.updated, r.seen
  r.generation, r.token, r.commits, r.seq, r.entries, r.bytes, r.updated, r.seen = nil, nil, nil, nil, nil, nil, nil, nil
  local rest = encode(r):sub(2)
  r.generation, r.token, r.commits, r.seq, r.entries, r.bytes, r.updated, r.seen = a, b, c, d, e, f, g, h
  return write(digits[a], b, c, d, e, f, g, h) .. ',' .. rest
end

-- Takes the arguments of a commit and its one `step` command. Returns false, having written nothing,
-- unless the owner and the record agree exactly and the step has no entry yet.
function quick.commit(id, token, count, handled, proof, seen, _, name, _, attempts, elapsed, output)
  if runs.is_loaded(id) or not workers.get(config.worker) then return false end
  local key = P .. 'run:' .. id
  local generation, claim, commits, seq, entries, bytes, updated = call('GETRANGE', key, '0', '199'):match(PATTERN)
  if claim ~= token or commits ~= digits[count - 1] or seq ~= digits[handled]
    or proof and (proof[2] ~= handled or digits[proof[3]] ~= updated) then
    return false
  end
  local number = digits[handled + 1]
  local entry = '{"name":' .. encode(name) .. ',"kind":"step","status":"COMPLETED","attempts":' .. digits[attempts]
    .. ',"started":' .. digits[clock.now - elapsed] .. ',"ended":' .. digits[clock.now] .. ',"n":' .. number
    .. ',"output":' .. encode(output) .. '}'
  if call('HSETNX', P .. 'journal:' .. generation .. ':' .. id, name, entry) == 0 then return false end
  call('SETRANGE', key, '0', write(generation, token, count, handled + 1, entries + 1, bytes + #entry, clock.now, seen))
  spend_bytes(#entry)
  owners.send_entry(workers.get(config.worker), id, token, handled + 1, name, entry)
  return true
end
