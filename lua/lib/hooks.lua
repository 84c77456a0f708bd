-- Minted secrets: webhook tokens and approval links.
--
-- hooks       hash: secret -> {run, generation, entry (the one that minted it), approval (the wait's
--             name, for a link)}. Once a link's approval has ended, also `closed` and `message`.
-- hooks:<id>  sorted set of a run's secrets, by the last generation that used each

function hooks.mint(r, secret, approval, entry)
  local hook = { run = r.id, generation = r.generation, approval = approval, entry = entry }
  call('HSET', P .. 'hooks', secret, encode(hook))
  call('ZADD', P .. 'hooks:' .. r.id, r.generation, secret)
end

function hooks.find(secret)
  local text = call('HGET', P .. 'hooks', secret)
  return text and decode(text)
end

-- The secret in the entry that minted it. A retry that discards the entry has another one minted.
local function secret_of(minted)
  return minted and minted.kind == 'secret' and minted.output and decode(minted.output)[1]
end

-- Whether a link is for this entry of its approval's name. A retry can open an approval again and keep
-- its link, as no new one is sent. That holds only for the same question, which nobody has decided.
function hooks.leads_to(secret, hook, r, e)
  local minted, closed = journal.get(r, e.name .. ':link', hook.generation), hook.closed
  if secret_of(minted) ~= secret then return false end
  if not closed then return not e.redo or minted.redo ~= nil end -- `redo` is what a discarded decision leaves
  if closed.id == waits.id(r, e, hook.generation) then return true end
  return closed.how ~= 'approved' and closed.how ~= 'rejected' and hook.message == (e.message or e.label)
end

-- Keeps an approval's ending with its link, if it has one.
function hooks.close_link(r, e, generation, ending)
  local secret = secret_of(journal.get(r, e.name .. ':link', generation))
  local hook = secret and hooks.find(secret)
  if not hook or not hook.approval or not hooks.leads_to(secret, hook, r, e) then return end
  hook.closed, hook.message = ending, e.message or e.label
  call('HSET', P .. 'hooks', secret, encode(hook))
end

-- The reserved token behind a webhook's public one; nil if this is not a webhook's token at all.
function hooks.token(secret)
  if secret:sub(1, #HOOK) ~= HOOK then return end
  local hook = hooks.find(secret)
  local r = hook and not hook.approval and runs.get(hook.run)
  if not r or r.ended then
    refuse('WaitNotFoundError', 'that webhook does not exist, or its run has ended.')
  end
  local minted = hook.entry and journal.get(r, hook.entry, hook.generation)
  if minted and secret_of(minted) ~= secret then
    refuse('WaitNotFoundError', 'that webhook was withdrawn when its run was retried, so nothing would read the post.')
  end
  return signals.reserved(r.id, 'h|' .. secret)
end

-- Keeps a webhook that was handed on to a later generation.
function hooks.use(r, secret)
  if secret:sub(1, #HOOK) == HOOK then call('ZADD', P .. 'hooks:' .. r.id, 'XX', r.generation, secret) end
end

-- Removes the secrets last used in or before a generation. Returns false if some remain.
function hooks.retire(r, generation)
  local key = P .. 'hooks:' .. r.id
  local secrets = call('ZRANGE', key, 0, generation, 'BYSCORE', 'LIMIT', 0, 200)
  for _, secret in ipairs(secrets) do
    call('HDEL', P .. 'hooks', secret)
    call('ZREM', key, secret)
    signals.drop(signals.reserved(r.id, 'h|' .. secret))
  end
  work.left = work.left - #secrets / 2
  return #secrets < 200
end
