-- Requests. One travels as a signal on a token of its run, and is known there by that signal's stamp.
-- Its callers know it by a key: `i` and a digest if they gave an id, and otherwise `o` and 40 unique digits.
--
-- data:<id>        `#<stamp>`  the key of a request that has no answer yet
--                  `!<key>`    empty until it has one, and then `replied|<value>` or `failed|<error>`
-- callers:<id>     sorted set, by text, of `<key>c<client>` and `<key>r<reference>`: those to tell of an answer
-- unanswered:<id>  set of this generation's entries that hold a request with no answer yet
local KEY_LENGTH = 41
local UNCLAIMED_LIFE = 3600000 -- of an answer that only one caller can ask for

function requests.token(run, name)
  return signals.reserved(run.id, 'q|' .. name)
end

-- Call it before the first write about a run's requests.
function requests.expect(run)
  if run.requested then return end
  format.upgrade() -- a worker of format 1 would end the run and tell no caller
  run.requested = true
  runs.touch(run)
end

-- The status and the text of the request's answer. Nothing if it has none; false if there is no such request.
function requests.answer_to(run, key)
  local stored = call('HGET', runs.data_key(run), '!' .. key)
  if not stored then return false end
  local bar = stored:find('|', 1, true)
  spend_bytes(#stored)
  if bar then return stored:sub(1, bar - 1), stored:sub(bar + 1) end
  if not run.ended then return end
  local message = 'run "' .. run.id .. '" ended (' .. run.ended .. ') without replying.'
  return 'failed', encode({ type = 'RunClosedError', message = message })
end

-- Sends a request unless its key is known. Returns its answer if it has one, and else notes the caller.
function requests.send(run, name, key, payload, caller)
  local status, text = requests.answer_to(run, key)
  if status then return status, text end
  if status == false then
    runs.need_live(run.id)
    requests.expect(run)
    local origin = {}
    signals.send(requests.token(run, name), payload, origin)
    call('HSET', keys.data .. run.id, '!' .. key, '', '#' .. origin.stamp, key)
  end
  call('ZADD', keys.callers .. run.id, '0', key .. caller)
end

local function expiry(run, key)
  return TIMER.expire_answer .. run.stamp .. key .. run.id
end

-- Drops an answer that its only caller has got. One with an id stays, for repeats.
function requests.forget(run, key)
  if key:sub(1, 1) == 'o' and call('ZREM', keys.expiries, expiry(run, key)) == 1 then
    call('HDEL', keys.data .. run.id, '!' .. key)
  end
end

function fire.expire_answer(argument)
  local stamp, key, id = argument:sub(1, 16), argument:sub(17, 16 + KEY_LENGTH), argument:sub(17 + KEY_LENGTH)
  local run = runs.get(id)
  if run and run.stamp == stamp then call('HDEL', keys.data .. id, '!' .. key) end
end

-- Gives an answer to the run that waits for it in `entry`.
function requests.report(run, entry, asked, status, text)
  waits.settle(run, entry, status == 'replied' and 'COMPLETED' or 'FAILED', text)
  requests.forget(asked, entry.key)
end

-- Whether a client has yet to be sent the notice `<key><id>`.
function requests.is_awaited(notice)
  local key, id = notice:sub(1, KEY_LENGTH), notice:sub(KEY_LENGTH + 1)
  return call('ZLEXCOUNT', keys.callers .. id, '[' .. key .. 'c', '(' .. key .. 'd') > 0
end

local function tell_client(run, client, key, status, text)
  if #text <= runs.LARGEST_PUSHED and not config.replicas then
    return workers.tell(client, encode({ key .. run.id, status, text, run.incarnation }))
  end
  workers.tell(client, encode({ key .. run.id }))
  run.kept_until = clock.now + runs.TIME_TO_FETCH
  runs.touch(run)
end

local function tell(run, caller, status, text)
  local key, address = caller:sub(1, KEY_LENGTH), caller:sub(KEY_LENGTH + 2)
  if caller:sub(KEY_LENGTH + 1, KEY_LENGTH + 1) == 'c' then return tell_client(run, address, key, status, text) end
  -- A wait that is over stays listed, and a retry may have given its name to another request.
  local waiting, entry = journal.find(address)
  if entry and entry.key == key then requests.report(waiting, entry, run, status, text) end
end

-- Tells the callers of one request, or with an empty key those of all. Returns false if it left some to a job.
function requests.tell_callers(run, key)
  local callers, told = keys.callers .. run.id, 0
  while true do
    local caller = call('ZRANGE', callers, '[' .. key, '(' .. key .. '~', 'BYLEX', 'LIMIT', '0', '1')[1]
    if not caller then return true end
    if told > 0 and work.left <= 0 then break end
    local status, text = requests.answer_to(run, caller:sub(1, KEY_LENGTH))
    if status == nil then return true end -- a retry has reopened the run, so it may yet reply
    call('ZREM', callers, caller)
    if status then tell(run, caller, status, text) end
    told, work.left = told + 1, work.left - 1
  end
  timers.job(TIMER.tell_callers .. pair(key, run.id))
  return false
end

function fire.tell_callers(argument)
  local key, id = unpair(argument)
  local run = runs.get(id)
  if run then requests.tell_callers(run, key) end
end

-- Answers the request that the wait of this name took. The first answer holds, even through a retry.
function requests.answer(run, name, status, text)
  call('SREM', keys.unanswered .. run.id, name)
  local entry, data = journal.get(run, name), keys.data .. run.id
  local key = entry and entry.origin and call('HGET', data, '#' .. entry.origin.stamp)
  if not key then return end
  call('HDEL', data, '#' .. entry.origin.stamp)
  call('HSET', data, '!' .. key, status .. '|' .. text)
  local life = key:sub(1, 1) == 'o' and UNCLAIMED_LIFE or config.dedupe
  if life then timers.expire(expiry(run, key), clock.now + math.max(life, runs.TIME_TO_FETCH)) end
  requests.tell_callers(run, key)
end

-- Lists the generation's unanswered requests as not taken, so that closing it gives them back.
function requests.put_back(run)
  call('SUNIONSTORE', keys.open(run), keys.open(run), keys.unanswered .. run.id)
  call('UNLINK', keys.unanswered .. run.id)
end
