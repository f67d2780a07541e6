package server

import (
	"context"
	"maps"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// mayEditGroup checks the edits of a group's settings that need more than AlterConfigs on the group. The
// broker writes dead letters with its own rights, so whoever asks for them must be allowed what it will then do.
func (s *Server) mayEditGroup(ctx context.Context, from caller, change controller.SettingsChange) error {
	written, overrides := map[string]string{}, map[string]string{}
	if !change.Replace {
		maps.Copy(overrides, s.Node.Metadata().GroupSettings(change.Group))
	}
	for _, edit := range change.Edits {
		if edit.Op == controller.EditDelete {
			delete(overrides, edit.Name)
		} else {
			written[edit.Name] = edit.Value
			overrides[edit.Name] = edit.Value
		}
	}
	asked, result := s.groupSettings.Group(written), s.groupSettings.Group(overrides)
	// A queue is free of the broker's bounds, and its workers create or alter the topic that it names.
	if asked.Queue || result.Queue && asked.DeadLetterTopic != "" {
		if err := s.require(ctx, from, brokerkit.OpAlterConfigs, clusterResource); err != nil {
			return err
		}
	}
	if asked.DeadLetterCopy || asked.DeadLetterTopic != "" && result.DeadLetterCopy {
		// Only a rule for all topics will do, since the group may subscribe to any of them later.
		if err := s.require(ctx, from, brokerkit.OpRead, topicResource("*")); err != nil {
			return refuse(denialCodes[brokerkit.ResourceTopic], "%s needs the right to read every topic", settings.DeadLetterCopy)
		}
	}
	if asked.DeadLetterTopic == "" {
		return nil
	}
	return s.mayWriteDeadLetters(ctx, from, asked.DeadLetterTopic)
}

func (s *Server) mayWriteDeadLetters(ctx context.Context, from caller, topic string) error {
	err := s.require(ctx, from, brokerkit.OpWrite, topicResource(topic))
	if _, exists := s.Node.Metadata().Topic(topic); err == nil && !exists && s.groupSettings.DeadLetterAutoCreate {
		return s.mayCreate(ctx, from, schema.Item{Topic: topic})
	}
	return err
}
