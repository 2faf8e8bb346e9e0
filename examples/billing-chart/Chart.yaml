apiVersion: v2
name: billing
description: A chart, which an audit can judge only once it is rendered.
version: 1.0.0
