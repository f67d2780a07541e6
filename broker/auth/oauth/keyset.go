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
	// fetchTimeout leaves half of a login's time.
	fetchTimeout   = 5 * time.Second
	maxKeySetBytes = 1 << 20
)

// A keySet is the issuer's keys. It has no goroutine: the login that finds them old reads them
// again, and other logins that have their key do not wait for that.
type keySet struct {
	// name is where they come from, without any password.
	name   string
	open   func(context.Context) (io.ReadCloser, error)
	maxAge time.Duration
	logger *slog.Logger

	reading chan struct{} // full while a login reads
	last    atomic.Pointer[attempt]
}

// attempt is the state after one try at reading. If that failed, keys are the earlier ones.
type attempt struct {
	keys         []jose.JSONWebKey
	read, failed time.Time
	err          error
}

func newKeySet(cfg Config) (*keySet, error) {
	s := &keySet{name: cfg.KeySet, maxAge: cfg.Refresh, logger: cfg.Logger, reading: make(chan struct{}, 1)}
	s.last.Store(&attempt{})
	if !strings.Contains(cfg.KeySet, "://") {
		s.maxAge = minReadInterval
		s.open = func(context.Context) (io.ReadCloser, error) { return os.Open(cfg.KeySet) }
		keys, err := s.read(context.Background())
		s.last.Store(&attempt{keys: keys, read: time.Now()})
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
		case s.reading <- struct{}{}:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: the key set %s is being read", auth.ErrUnavailable, s.name)
		}
	case time.Since(last.read) < s.maxAge:
		return keys, nil
	default:
		select {
		case s.reading <- struct{}{}:
		default:
			return keys, nil
		}
	}
	defer func() { <-s.reading }()
	last = s.readAgain(ctx)
	keys = last.matching(header)
	if len(keys) == 0 && last.err != nil {
		return nil, fmt.Errorf("%w: %w", auth.ErrUnavailable, last.err)
	}
	return keys, nil
}

// readAgain does nothing if the last try was a moment ago.
func (s *keySet) readAgain(ctx context.Context) *attempt {
	last := s.last.Load()
	if min(time.Since(last.read), time.Since(last.failed)) < minReadInterval {
		return last
	}
	keys, err := s.read(ctx)
	next := &attempt{keys: keys, read: time.Now()}
	if err != nil {
		next = &attempt{keys: last.keys, read: last.read, failed: time.Now(), err: err}
	}
	if err != nil && last.err == nil {
		s.logger.Warn("cannot read the OAuth key set, so the keys that are known stay in use", "keys", len(last.keys), "error", err)
	}
	s.last.Store(next)
	return next
}

func (a *attempt) matching(header jose.Header) []jose.JSONWebKey {
	return slices.DeleteFunc(slices.Clone(a.keys), func(key jose.JSONWebKey) bool {
		return header.KeyID != "" && key.KeyID != header.KeyID || key.Algorithm != "" && key.Algorithm != header.Algorithm
	})
}
