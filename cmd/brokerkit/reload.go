package main

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
)

// reloadInterval is how often the files are looked at.
const reloadInterval = time.Second

// A reloader replaces a running program's certificates and users when their files change, or at SIGHUP. It
// translates all the settings again, and hands the result to [access.Access.Reload]. If either step fails,
// the earlier credentials stay in use.
type reloader struct {
	access *access.Access
	// translate reads all the settings again. It returns the files that it read even with an error.
	translate func(previous *access.Access) (*access.Access, fileDigests, error)
	logger    *slog.Logger
	// loaded is the files as the last translation read them, and seen as checkFiles last found them.
	loaded, seen fileDigests
}

// start reloads at SIGHUP and when a file changes, until stop is called.
func (r *reloader) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	hangUps := make(chan os.Signal, 1)
	done := make(chan struct{})
	signal.Notify(hangUps, syscall.SIGHUP)
	go func() {
		defer close(done)
		ticks := time.NewTicker(reloadInterval)
		defer ticks.Stop()
		for ctx.Err() == nil {
			select {
			case <-hangUps:
				r.reload()
			case <-ticks.C:
				r.checkFiles()
			case <-ctx.Done():
			}
		}
	}()
	return func() {
		signal.Stop(hangUps)
		cancel()
		<-done
	}
}

// checkFiles reloads once the files have changed and then stayed the same for two checks in a row. It
// waits because a file that is half written may have half a password, and a new key may arrive before its
// certificate.
func (r *reloader) checkFiles() {
	now := fileDigests{}
	for path, digest := range r.loaded {
		if isStream(path) {
			now[path] = digest
		} else {
			_, _ = now.read(path) // one that cannot be read has changed too
		}
	}
	settled := maps.Equal(now, r.seen)
	r.seen = now
	if settled && !maps.Equal(now, r.loaded) {
		r.reload()
	}
}

// isStream reports whether a path is of something like a pipe, which can be read only once.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

func (r *reloader) reload() {
	const kept = "cannot reload certificates and users, so the earlier ones stay in use"
	for path := range r.loaded {
		if isStream(path) {
			r.logger.Error(kept, "error", path+" is not a plain file, and cannot be read again")
			maps.Copy(r.loaded, r.seen)
			return
		}
	}
	next, files, err := r.translate(r.access)
	if err == nil {
		err = r.access.Reload(next)
	}
	if err != nil {
		maps.Copy(r.loaded, r.seen) // a translation that fails does not get to every file
		maps.Copy(r.loaded, files)
		r.logger.Error(kept, "error", err)
		return
	}
	r.loaded = files
	r.logger.Info("reloaded certificates and users, and the SASL settings; any other change takes a restart")
	logWarnings(r.logger, next)
}

func logWarnings(logger *slog.Logger, a *access.Access) {
	for _, warning := range a.Warnings {
		logger.Warn("check the security settings", "problem", warning)
	}
}
