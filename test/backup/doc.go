// Package backup runs the commands of docs/backup.md, as they are written, on real brokers and stores.
package backup
