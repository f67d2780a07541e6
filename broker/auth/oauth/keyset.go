package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/brokerkit/brokerkit/broker/auth"
)

const (
	// minReadInterval keeps tokens with made-up key ids from flooding the issuer.
	minReadInterval = time.Second
	// fetchTimeout is half of the time that a login is allowed.
	fetchTimeout   = 5 * time.Second
	maxKeySetBytes = 1 << 20
)

// A keySet caches the issuer's public keys (a JWKS). It has no goroutine; logins refresh it:
//
//   - A login whose key is cached and fresh uses it.
//   - A login whose key is cached but older than maxAge refreshes the set. If another login is already
//     doing so, it uses the old key and does not wait.
//   - A login whose key is not cached waits for its turn to refresh the set.
//
// A refresh that fails leaves the earlier keys in use.
type keySet struct {
	// name is the URL or path of the keys, without any password.
	name   string
	open   func(context.Context) (io.ReadCloser, error)
	maxAge time.Duration
	logger *slog.Logger

	refreshLock chan struct{} // full while a login refreshes the keys
	last        atomic.Pointer[keySetState]
}

// A keySetState is the result of the latest refresh, and never changes. If the refresh failed, keys and
// readAt are those of the last one that succeeded.
type keySetState struct {
	keys             []jose.JSONWebKey
	readAt, failedAt time.Time
	err              error
}

func newKeySet(cfg Config) (*keySet, error) {
	s := &keySet{name: cfg.KeySet, maxAge: cfg.Refresh, logger: cfg.Logger, refreshLock: make(chan struct{}, 1)}
	s.last.Store(&keySetState{})
	if !strings.Contains(cfg.KeySet, "://") {
		s.maxAge = minReadInterval
		s.open = func(context.Context) (io.ReadCloser, error) { return os.Open(cfg.KeySet) }
		keys, err := s.read(context.Background())
		s.last.Store(&keySetState{keys: keys, readAt: time.Now()})
		return s, err
	}
	u, err := url.Parse(cfg.KeySet)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" {
		return nil, errors.New("the key set must be an https or http URL, or a file's path")
	}
	client := cfg.Client
	if client == nil {
		client = &http.Client{}
	}
	s.name = u.Redacted()
	s.open = func(ctx context.Context) (io.ReadCloser, error) { return fetch(ctx, client, u) }
	return s, nil
}

func fetch(ctx context.Context, client *http.Client, from *url.URL) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, from.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Close = true // so that no connection, or goroutine, outlives the broker
	resp, err := client.Do(req)
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode != http.StatusOK:
		err = fmt.Errorf("the answer is %q", resp.Status)
	case from.Scheme == "https" && resp.Request.URL.Scheme != "https":
		err = errors.New("it redirects to clear text")
	default:
		return resp.Body, nil
	}
	return nil, errors.Join(err, resp.Body.Close())
}

func (s *keySet) read(ctx context.Context) ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	source, err := s.open(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the key set %s: %w", s.name, err)
	}
	defer source.Close()
	var set struct{ Keys []json.RawMessage }
	text := transform.NewReader(io.LimitReader(source, maxKeySetBytes), unicode.BOMOverride(transform.Nop))
	if err := json.NewDecoder(text).Decode(&set); err != nil {
		return nil, fmt.Errorf("the key set %s is not JSON of at most %d bytes: %w", s.name, maxKeySetBytes, err)
	}
	if set.Keys == nil {
		return nil, fmt.Errorf(`the key set %s has no list "keys"`, s.name)
	}
	// An issuer may list keys for encryption too, and of kinds that are unknown here.
	var keys []jose.JSONWebKey
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || key.Use != "" && key.Use != "sig" {
			continue
		}
		if public := key.Public(); public.Valid() {
			keys = append(keys, public)
		}
	}
	return keys, nil
}

// matching returns the keys that may have signed a token with this header.
func (s *keySet) matching(ctx context.Context, header jose.Header) ([]jose.JSONWebKey, error) {
	last := s.last.Load()
	keys := last.matching(header)
	switch {
	case len(keys) == 0:
		select {
		case s.refreshLock <- struct{}{}:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: the key set %s is being read", auth.ErrUnavailable, s.name)
		}
	case time.Since(last.readAt) < s.maxAge:
		return keys, nil
	default:
		select {
		case s.refreshLock <- struct{}{}:
		default:
			return keys, nil
		}
	}
	defer func() { <-s.refreshLock }()
	last = s.refresh(ctx)
	keys = last.matching(header)
	if len(keys) == 0 && last.err != nil {
		return nil, fmt.Errorf("%w: %w", auth.ErrUnavailable, last.err)
	}
	return keys, nil
}

// refresh reads the keys again, unless the last try was within minReadInterval. The caller holds
// refreshLock.
func (s *keySet) refresh(ctx context.Context) *keySetState {
	last := s.last.Load()
	if min(time.Since(last.readAt), time.Since(last.failedAt)) < minReadInterval {
		return last
	}
	keys, err := s.read(ctx)
	next := &keySetState{keys: keys, readAt: time.Now()}
	if err != nil {
		next = &keySetState{keys: last.keys, readAt: last.readAt, failedAt: time.Now(), err: err}
	}
	if err != nil && last.err == nil {
		s.logger.Warn("cannot read the OAuth key set, so the keys that are known stay in use", "keys", len(last.keys), "error", err)
	}
	s.last.Store(next)
	return next
}

func (a *keySetState) matching(header jose.Header) []jose.JSONWebKey {
	return slices.DeleteFunc(slices.Clone(a.keys), func(key jose.JSONWebKey) bool {
		return header.KeyID != "" && key.KeyID != header.KeyID || key.Algorithm != "" && key.Algorithm != header.Algorithm
	})
}
