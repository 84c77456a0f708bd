-- Minted secrets: webhook tokens and approval links.
--
-- hooks       hash: secret -> {run, generation, entry (the one that minted it), approval (the wait's
--             name, for a link)}. Once a link's approval has ended, also `closed` and `message`.
-- hooks:<id>  sorted set of a run's secrets, by the last generation that used each

function minted.mint(run, secret, approval, entry_name)
  local record = { run = run.id, generation = run.generation, approval = approval, entry = entry_name }
  call('HSET', keys.minted, secret, encode(record))
  call('ZADD', keys.minted_by .. run.id, run.generation, secret)
end

function minted.find(secret)
  local text = call('HGET', keys.minted, secret)
  return text and decode(text)
end

-- The secret in the entry that minted it. A retry that discards the entry has another one minted.
local function secret_of(source)
  return source and source.kind == 'secret' and source.output and decode(source.output)[1]
end

-- Whether a link may decide this approval entry. When a retry opens an approval again no new link is sent,
-- so the old one still works, but only if the question is the same and nobody has decided it.
function minted.leads_to(secret, record, run, entry)
  local source = journal.get(run, entry.name .. ':link', record.generation)
  local closed = record.closed
  if secret_of(source) ~= secret then return false end
  if not closed then return not entry.redo or source.redo ~= nil end -- `redo` is what a discarded decision leaves
  if closed.id == waits.id(run, entry, record.generation) then return true end
  return closed.how ~= 'approved'
    and closed.how ~= 'rejected'
    and envelopes.words_as_json(record.message) == envelopes.words_as_json(entry.message or entry.label)
end

-- Keeps an approval's ending with its link, if it has one.
function minted.close_link(run, entry, generation, ending)
  local secret = secret_of(journal.get(run, entry.name .. ':link', generation))
  local record = secret and minted.find(secret)
  if not record or not record.approval or not minted.leads_to(secret, record, run, entry) then return end
  record.closed, record.message = ending, entry.message or entry.label
  call('HSET', keys.minted, secret, encode(record))
end

-- The reserved token behind a webhook's public one; nil if this is not a webhook's token at all.
function minted.token(secret)
  if secret:sub(1, #MINTED_PREFIX) ~= MINTED_PREFIX then return end
  local record = minted.find(secret)
  local run = record and not record.approval and runs.get(record.run)
  if not run or run.ended then refuse('WaitNotFoundError', 'that webhook does not exist, or its run has ended.') end
  local source = record.entry and journal.get(run, record.entry, record.generation)
  if source and secret_of(source) ~= secret then
    refuse('WaitNotFoundError', 'that webhook was withdrawn when its run was retried, so nothing would read the post.')
  end
  return signals.reserved(run.id, 'h|' .. secret)
end

-- Keeps a webhook that was handed on to a later generation.
function minted.use(run, secret)
  if secret:sub(1, #MINTED_PREFIX) == MINTED_PREFIX then
    call('ZADD', keys.minted_by .. run.id, 'XX', run.generation, secret)
  end
end

-- Removes the secrets last used in or before a generation. Returns false if some remain.
function minted.retire(run, generation)
  local key = keys.minted_by .. run.id
  local secrets = call('ZRANGE', key, 0, generation, 'BYSCORE', 'LIMIT', 0, 200)
  for _, secret in ipairs(secrets) do
    call('HDEL', keys.minted, secret)
    call('ZREM', key, secret)
    signals.drop(signals.reserved(run.id, 'h|' .. secret))
  end
  work.left = work.left - #secrets / 2
  return #secrets < 200
end
