package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// checkSecurity refuses security settings that the etcd client would silently ignore. For one, it
// applies the first endpoint's scheme to all the endpoints.
func (cfg *Config) checkSecurity() error {
	hasScheme := func(schemes ...string) func(string) bool {
		return func(endpoint string) bool {
			scheme, _, _ := strings.Cut(strings.ToLower(endpoint), ":")
			return slices.Contains(schemes, scheme)
		}
	}
	needsTLS := hasScheme("https", "unixs")
	firstPlaintext := slices.IndexFunc(cfg.Endpoints, hasScheme("http"))
	switch {
	case (cfg.Username == "") != (cfg.Password == ""):
		return errors.New("a login needs both Username and Password")
	case cfg.TLS != nil && firstPlaintext >= 0:
		return fmt.Errorf("TLS is set, and the endpoint %s is for clear text: write https://, or no scheme", cfg.Endpoints[firstPlaintext])
	case cfg.TLS == nil && slices.ContainsFunc(cfg.Endpoints, needsTLS) && (firstPlaintext >= 0 || !needsTLS(cfg.Endpoints[0])):
		return errors.New("some endpoints are for TLS and some for clear text: give them all one scheme")
	}
	return nil
}

// checkLogin refuses a server that has authentication off although cfg names a user. The etcd
// client would silently carry on without logging in.
func (s *Store) checkLogin(ctx context.Context, cfg Config) error {
	if cfg.Username == "" {
		return nil
	}
	_, err := s.client.Authenticate(ctx, cfg.Username, cfg.Password)
	if errors.Is(err, rpctypes.ErrAuthNotEnabled) {
		return errors.New("a user is set, but the server has authentication off and lets anyone in: run `etcdctl auth enable`")
	}
	return err
}

// lastFailure is a gRPC interceptor that remembers why the latest call could not reach a server.
// The etcd client itself reports only that its deadline passed.
type lastFailure struct{ message atomic.Pointer[string] }

func (f *lastFailure) intercept(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, req, reply, conn, opts...)
	if s, _ := status.FromError(err); s.Code() == codes.DeadlineExceeded || s.Code() == codes.Canceled || s.Code() == codes.Unavailable {
		f.message.Store(new(s.Message()))
	}
	return err
}

// annotate adds the remembered reason, if there is one, to err.
func (f *lastFailure) annotate(err error) error {
	if message := f.message.Load(); message != nil && *message != err.Error() {
		return fmt.Errorf("%w (%s)", err, *message)
	}
	return err
}
