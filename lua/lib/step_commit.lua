-- The commonest commit, a single completed step, changes only a few counters of a run's record.
-- So while a run executes, its JSON starts with those, padded to a fixed width, and that commit
-- overwrites them in place at half the cost. Any other commit is left to ops/commit.lua.
local PATTERN = '^{"generation":(%d+),"token":"(%d+)","commits":(%d+) *,"seq":(%d+) *,"entries":(%d+) *,'
  .. '"bytes":(%d+) *,"updated":(%d+)'
local NOTHING_SEEN = string.rep(' ', #',"seen":' + 15)

local padded = setmetatable({}, {
  __index = function(known, number)
    known[number] = string.format('%-15d', number)
    return known[number]
  end,
})

local function counters(generation, claim, commits, seq, entries, bytes, updated, seen)
  return '{"generation":'
    .. generation
    .. ',"token":"'
    .. claim
    .. '","commits":'
    .. padded[commits]
    .. ',"seq":'
    .. padded[seq]
    .. ',"entries":'
    .. padded[entries]
    .. ',"bytes":'
    .. padded[bytes]
    .. ',"updated":'
    .. padded[updated]
    .. (seen and ',"seen":' .. padded[seen] or NOTHING_SEEN)
end

-- Whether each step's result calls for more than new counters: forgetting crashes, or telling a client.
local function needs_full_commit(run)
  if run.crashes then return true end
  if not run.watchers then return false end
  for _, mode in pairs(run.watchers) do
    if mode == 'any' then return true end
  end
  return false
end

-- The record of a busy run as JSON, with the counters first if the next step may be committed in place.
function step_commit.encode(run)
  if needs_full_commit(run) then return encode(run) end
  local generation, claim, commits, seq = run.generation, run.token, run.commits, run.seq
  local entries, bytes, updated, seen = run.entries, run.bytes, run.updated, run.seen
  -- They are taken out while the rest is encoded, which is cheaper than copying the record.
  run.generation, run.token, run.commits, run.seq = nil, nil, nil, nil
  run.entries, run.bytes, run.updated, run.seen = nil, nil, nil, nil
  local rest = encode(run):sub(2)
  run.generation, run.token, run.commits, run.seq = generation, claim, commits, seq
  run.entries, run.bytes, run.updated, run.seen = entries, bytes, updated, seen
  return counters(digits[generation], claim, commits, seq, entries, bytes, updated, seen) .. ',' .. rest
end

-- Takes the arguments of a commit and its one `step` command. Returns false, having written nothing,
-- unless the owner and the record agree exactly and the step has no entry yet.
function step_commit.try(id, claim, count, handled, proof, seen, _, name, _, made, elapsed, output, _, waited)
  if runs.is_loaded(id) then return false end
  local key = keys.run .. id
  local generation, stored_claim, commits, seq, entries, bytes, updated =
    call('GETRANGE', key, '0', '199'):match(PATTERN)
  if
    stored_claim ~= claim
    or commits ~= digits[count - 1]
    or seq ~= digits[handled]
    or proof and (proof[2] ~= handled or digits[proof[3]] ~= updated)
  then
    return false
  end
  local number = digits[handled + 1]
  local entry = '{"name":'
    .. encode(name)
    .. ',"kind":"step","status":"COMPLETED","attempts":'
    .. digits[made]
    .. ',"started":'
    .. digits[clock.now - elapsed]
    .. ',"ended":'
    .. digits[clock.now]
    .. ',"n":'
    .. number
    .. (waited and ',"waited":' .. encode(waited) .. ',"output":' or ',"output":')
    .. encode(output)
    .. '}'
  if call('HSETNX', keys.journal({ id = id }, tonumber(generation)), name, entry) == 0 then return false end
  call(
    'SETRANGE',
    key,
    '0',
    counters(generation, claim, count, handled + 1, entries + 1, bytes + #entry, clock.now, seen)
  )
  spend_bytes(#entry)
  return true
end
