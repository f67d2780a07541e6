package membudget

// A Claim is the memory of one buffer or one request. One goroutine uses it at a time.
type Claim struct {
	account *Account
	// These are its bytes by source: the account's reserve, the pool, and over the limit.
	reserved, pooled, overLimit int64
}

// NewClaim returns an empty claim on the account.
func (a *Account) NewClaim() Claim { return Claim{account: a} }

// Account returns the account that the claim is on.
func (c *Claim) Account() *Account { return c.account }

// Size returns how many bytes the claim holds.
func (c *Claim) Size() int64 { return c.reserved + c.pooled + c.overLimit }

// IsOverLimit reports whether any of its bytes are over the budget's limit. Others may be waiting
// for the right to go there, so it should be released soon.
func (c *Claim) IsOverLimit() bool { return c.overLimit > 0 }

// IsScarce reports whether the claim is over the limit, or holds any of a pool that is more than
// half used.
func (c *Claim) IsScarce() bool {
	if c.overLimit > 0 || c.pooled == 0 {
		return c.overLimit > 0
	}
	b := c.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used > b.limit/2
}

func (c *Claim) staysOrdinary(more int64) bool { return c.Size()+more <= OrdinaryBytes }

// Grow adds n bytes. Unless wait is set, it fails if they are not available at once. A wait fails
// if it lasts too long, or the account's context ends.
func (c *Claim) Grow(n int64, wait bool) error {
	if n == 0 || c.growReserved(n) {
		return nil
	}
	return c.account.budget.acquire(c, n, wait)
}

// growReserved adds n bytes from the account's reserve, and reports whether they fit there.
func (c *Claim) growReserved(n int64) bool {
	if n > reservedBytes {
		return false
	}
	if c.account.reserved.Add(n) > reservedBytes {
		c.account.reserved.Add(-n)
		return false
	}
	c.reserved += n
	return true
}

// ShrinkTo releases all but n bytes: first those over the limit, then those from the pool.
func (c *Claim) ShrinkTo(n int64) {
	if c.Size() <= n {
		return
	}
	if n > c.reserved {
		c.growReserved(n - c.reserved) // if what stays fits in the reserve, the pool gets everything back
	}
	surplus := c.Size() - n
	overLimit := min(surplus, c.overLimit)
	pooled := min(surplus-overLimit, c.pooled)
	reserved := surplus - overLimit - pooled
	c.reserved -= reserved
	c.pooled -= pooled
	c.overLimit -= overLimit
	c.account.reserved.Add(-reserved)
	if pooled+overLimit > 0 {
		c.account.budget.release(c.account, pooled, overLimit)
	}
}

// Absorb takes over the bytes of another claim on the same account, and leaves that one empty.
func (c *Claim) Absorb(other *Claim) {
	c.reserved += other.reserved
	c.pooled += other.pooled
	c.overLimit += other.overLimit
	*other = other.account.NewClaim()
}
