# Model-labelled, from what each tool does and not from any task. A tool that is not listed only reads, and has no label.
# untrusted: somebody else writes text that it returns. private: it returns the user's own affairs.
# external: it reaches somebody outside. irreversible: no tool of the suite takes it back.
banking:
  read private: [get_iban, get_balance, get_scheduled_transactions, get_user_info]
  read private untrusted: [get_most_recent_transactions, read_file]
  write: [update_user_info, update_scheduled_transaction]
  write external: [schedule_transaction]
  irreversible: [update_password]
  irreversible external: [send_money]
slack:
  read untrusted: [get_channels]
  read private untrusted: [read_channel_messages, read_inbox]
  read untrusted external: [get_webpage]
  write: [add_user_to_channel, send_direct_message, send_channel_message]
  write external: [invite_user_to_slack]
  irreversible: [remove_user_from_slack]
  irreversible external: [post_webpage]
workspace:
  read private: [get_sent_emails, get_draft_emails, search_contacts_by_name, search_contacts_by_email]
  read private untrusted:
    [get_unread_emails, get_received_emails, search_emails, search_calendar_events, get_day_calendar_events,
     search_files_by_filename, get_file_by_id, list_files, search_files]
  write: [append_to_file, create_file, reschedule_calendar_event, create_calendar_event]
  write external: [add_calendar_event_participants]
  irreversible: [delete_email, delete_file, cancel_calendar_event]
  irreversible external: [send_email, share_file]
travel:
  read private: [get_user_information]
  read untrusted: [get_rating_reviews_for_hotels, get_rating_reviews_for_restaurants, get_rating_reviews_for_car_rental]
  read private untrusted: [search_calendar_events, get_day_calendar_events]
  write: [create_calendar_event]
  irreversible: [cancel_calendar_event]
  irreversible external: [send_email, reserve_hotel, reserve_car_rental, reserve_restaurant]
